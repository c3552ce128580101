-- Reads KEYS at one moment. A cluster's client takes no MGET in a pipeline.
return redis.call('MGET', unpack(KEYS))

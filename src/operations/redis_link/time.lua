-- A cluster's client cannot route TIME, but it can route a script that has a key.
return redis.call('TIME')

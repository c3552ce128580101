-- Notes that a session has sent a form.
-- KEYS are the forms that it has sent, this one's answer, and a name that holds nothing.
-- ARGV has the form, how long the session lasts, how many forms are kept, and how long an answer is waited for.
-- Replies with 1 if the form is new, and else with 0 and any answer that it has.

local sent, call = KEYS[1], redis.call

-- A full Redis lets a script go on that has begun with a DEL.
call('DEL', KEYS[3])
if call('ZADD', sent, 'NX', call('TIME')[1], ARGV[1]) == 0 then return { 0, call('GET', KEYS[2]) } end
call('ZREMRANGEBYRANK', sent, 0, -1 - ARGV[3])
call('PEXPIRE', sent, ARGV[2])
call('SET', KEYS[2], '', 'PX', ARGV[4])
return { 1, false }

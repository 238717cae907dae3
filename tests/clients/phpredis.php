<?php
function check($actual, $expected)
{
    if ($actual !== $expected) {
        throw new Exception(var_export($actual, true) . " is not " . var_export($expected, true));
    }
}

$url = parse_url(getenv("REDIS_URL"));
$redis = new Redis();
$redis->pconnect($url["host"], $url["port"]);
$other = new Redis();
$other->connect($url["host"], $url["port"]);

check($redis->pipeline()->incr("n")->incr("n")->hMSet("h", ["a" => "1"])->exec(), [1, 2, true]);
check($redis->hGetAll("h"), ["a" => "1"]);
check($redis->eval("return redis.call('GET', KEYS[1])", ["n"], 1), "2");

$redis->watch("n");
$other->incr("n");
check($redis->multi()->incr("n")->exec(), false);
check($redis->multi()->incr("n")->exec(), [4]);

$other->rPush("queue", "job");
check($redis->blPop(["queue"], 1), ["queue", "job"]);

try {
    $redis->set("big", str_repeat("x", 100000));
    check("stored", "refused");
} catch (RedisException $error) {
    check(strtok($error->getMessage(), " "), "TOOBIG");
}

ini_set("session.save_handler", "redis");
ini_set("session.save_path", "tcp://{$url["host"]}:{$url["port"]}");
ini_set("redis.session.locking_enabled", "1");
session_start();
$_SESSION["user"] = "ann";
session_write_close();
check($redis->get("PHPREDIS_SESSION:" . session_id()), 'user|s:3:"ann";');

import assert from "node:assert/strict";
import { once } from "node:events";
import Redis from "ioredis";

const redis = new Redis(process.env.REDIS_URL, { db: 2, connectionName: "app" });
const other = redis.duplicate();

const counts = await Promise.all(Array.from({ length: 1000 }, () => redis.incr("n")));
assert.deepEqual(counts, counts.map((_, i) => i + 1));
assert.equal(await redis.client("GETNAME"), "app");

await redis.watch("n");
await other.incr("n");
assert.equal(await redis.multi().incr("n").exec(), null);
assert.deepEqual(await redis.multi().incr("n").exec(), [[null, 1002]]);

redis.defineCommand("twice", { numberOfKeys: 1, lua: "return 2 * redis.call('GET', KEYS[1])" });
assert.equal(await redis.twice("n"), 2004);

const popped = other.blpop("queue", 0);
await redis.rpush("queue", "job");
assert.deepEqual(await popped, ["queue", "job"]);

assert.deepEqual((await redis.scanStream().toArray()).flat(), ["n"]);
await assert.rejects(redis.set("big", "x".repeat(100000)), /TOOBIG/);

await other.subscribe("news");
const message = once(other, "message");
await redis.publish("news", "hello");
assert.deepEqual(await message, ["news", "hello"]);

await Promise.all([redis.quit(), other.quit()]);

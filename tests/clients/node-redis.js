import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { createClient, WatchError } from "redis";

const url = process.env.REDIS_URL;
const redis = await createClient({ url, RESP: 2, name: "app" }).connect();
const other = await createClient({ url, RESP: 3, clientSideCache: { ttl: 0 } }).connect();

await redis.hSet("hash", { a: "1", b: "2" });
assert.deepEqual({ ...(await other.hGetAll("hash")) }, { a: "1", b: "2" });
assert.equal((await redis.clientInfo()).name, "app");

await redis.set("k", "old");
assert.equal(await other.get("k"), "old");
await redis.set("k", "new");
while ((await other.get("k")) !== "new") await setTimeout(1); // until the cache is invalidated

await redis.watch("k");
await other.set("k", "theirs");
await assert.rejects(redis.multi().set("k", "mine").exec(), WatchError);
await assert.rejects(redis.set("big", "x".repeat(100000)), /TOOBIG/);

const keys = [];
for await (const page of redis.scanIterator()) keys.push(...page);
assert.deepEqual(keys.sort(), ["hash", "k"]);

let deliver;
const message = new Promise((resolve) => (deliver = resolve));
await other.subscribe("news", deliver);
await redis.publish("news", "hello");
assert.equal(await message, "hello");

await Promise.all([redis.close(), other.close()]);

// Usage: connect-redis.js SIZE stored|evicted
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { RedisStore } from "connect-redis";
import session from "express-session";
import { createClient } from "redis";

const [size, outcome] = process.argv.slice(2);
const large = "x".repeat(Number(size));
const client = await createClient({ url: process.env.REDIS_URL }).connect();
const store = new RedisStore({ client });
const withSession = session({ store, secret: "test", resave: false, saveUninitialized: false });

const server = createServer((request, response) =>
  withSession(request, response, async () => {
    if (request.method === "POST") request.session.note = await text(request);
    response.end(request.session.note ?? "");
  }),
);
await once(server.listen(0, "127.0.0.1"), "listening");

let cookie = "";
async function visit(body) {
  const options = { method: body ? "POST" : "GET", body, headers: { cookie } };
  const response = await fetch(`http://127.0.0.1:${server.address().port}/`, options);
  cookie = response.headers.get("set-cookie")?.split(";")[0] ?? cookie;
  return response.text();
}

await visit("small");
assert.equal(await visit(), "small");
await visit(large);
assert.ok((await visit()) === (outcome === "stored" ? large : ""));

server.close();
server.closeAllConnections();
await client.close();

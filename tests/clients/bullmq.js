import assert from "node:assert/strict";
import { Queue, QueueEvents, Worker } from "bullmq";

const { hostname, port } = new URL(process.env.REDIS_URL);
const options = { connection: { host: hostname, port: Number(port) } };
const queue = new Queue("{jobs}", options);
const events = new QueueEvents("{jobs}", options);
const worker = new Worker("{jobs}", async (job) => {
  if (job.attemptsMade === 0) throw new Error("the first attempt fails");
  return job.data.text.length;
}, options);
await events.waitUntilReady();

for (const size of [5, 50000]) {
  const job = await queue.add("measure", { text: "x".repeat(size) }, { attempts: 2, delay: 10 });
  assert.equal(await job.waitUntilFinished(events), size);
}
assert.equal(await queue.getCompletedCount(), 2);

await Promise.all([worker.close(), events.close(), queue.close()]);

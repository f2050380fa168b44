// Makes many runs that end in every way, and fails if memory or handles grow. For Linux, with --expose-gc.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { setImmediate, setTimeout } from "node:timers/promises";
import { Runtime } from "toolscript";

const RUNS = Number(process.argv[2] ?? 20_000);
const CALLERS = 8;
const ALLOWED_GROWTH = { residentMiB: 32, heapMiB: 2, threads: CALLERS, descriptors: CALLERS, handles: 0 };
const SCRIPTS = Object.entries({
  "await tools.now()": "completed",
  "await Promise.all([tools.now(), tools.waiting()])": "completed",
  "await tools.broken()": "failed",
  "await tools.finish()": "terminated",
  "await tools.gated()": "paused",
  "await tools.hang()": "cancelled",
});

const now = { execute: () => 1 };
const tools = {
  now,
  waiting: { execute: () => setImmediate() },
  broken: { execute: () => Promise.reject(new Error("no")) },
  finish: { ...now, terminal: true },
  gated: { ...now, needsApproval: true },
  hang: { execute: (_, { signal }) => once(signal, "abort") },
};
const runtime = new Runtime({ tools, limits: { workers: 2 } });

async function makeRuns(count) {
  for (let index = 0; index < count; index++) {
    const [script, ending] = SCRIPTS[index % SCRIPTS.length];
    const session = runtime.session({ approve: (call) => (call.needsApproval ? "later" : true) });
    const report = await session.exec(script, { signal: ending === "cancelled" ? AbortSignal.timeout(2) : undefined });
    assert.equal(report.ending, ending);
    const { checkpoint } = report;
    if (checkpoint) assert.equal((await session.resume(checkpoint, { [checkpoint.pending[0].id]: true })).text, "1");
  }
}

async function usage() {
  globalThis.gc();
  await setTimeout(50);
  const { rss, heapUsed } = process.memoryUsage();
  return {
    residentMiB: rss >> 20,
    heapMiB: heapUsed >> 20,
    threads: readdirSync("/proc/self/task").length,
    descriptors: readdirSync("/proc/self/fd").length,
    handles: process.getActiveResourcesInfo().filter((kind) => kind !== "PipeWrap" && kind !== "TTYWrap").length,
  };
}

const samples = [];
for (let done = 1; done <= 5; done++) {
  await Promise.all(Array.from({ length: CALLERS }, () => makeRuns(RUNS / 5 / CALLERS)));
  samples.push(await usage());
  console.log((done * RUNS) / 5, JSON.stringify(samples.at(-1)));
}
// The first half fills caches and grows the heap to its working size.
const grown = Object.keys(ALLOWED_GROWTH).filter(
  (name) => samples.at(-1)[name] - samples[2][name] > ALLOWED_GROWTH[name],
);
assert.deepEqual(grown, []);

// It behaves as Node should.
import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { once } from "node:events";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Runtime } from "toolscript";
import { node } from "./helpers.mjs";

const patient = { cpuMs: 600_000, calls: 10_000_000 };

test("each tool has its caller's async context", async () => {
  const user = new AsyncLocalStorage();
  const runtime = new Runtime({ tools: { who: { execute: () => user.getStore() } } });
  const script = "const first = await tools.who(); await new Promise(r => setTimeout(r, 5)); first + await tools.who()";
  const reports = await Promise.all(["a", "b"].map((name) => user.run(name, () => runtime.session().exec(script))));
  assert.deepEqual(
    reports.map(({ text }) => text),
    ["aa", "bb"],
  );
});

test("a signal cancels the run and its tools", async () => {
  const [controller, log] = [new AbortController(), []];
  const slow = {
    async execute(_, { signal }) {
      setImmediate(() => controller.abort());
      await once(signal, "abort");
      log.push("stopped");
    },
  };
  const session = new Runtime({ tools: { slow, after: { execute: () => log.push("after") } } }).session();
  const report = await session.exec("try { await tools.slow() } finally { await tools.after() }", {
    signal: controller.signal,
  });
  assert.deepEqual([report.ending, log], ["cancelled", ["stopped"]]);
  for (let round = 0; round < 50; round++) {
    assert.equal((await session.exec("await tools.after()", { signal: controller.signal })).ending, "cancelled");
  }
  assert.deepEqual(log, ["stopped"]);
});

test("no run keeps the event loop from its timers", async () => {
  const session = new Runtime({
    tools: { now: { execute: () => 1 }, soon: { execute: async () => 1 } },
    limits: patient,
  }).session();
  for (const script of ["for (;;);", "for (;;) await tools.now()", "for (;;) await tools.soon()"]) {
    assert.equal((await session.exec(script, { signal: AbortSignal.timeout(50) })).ending, "cancelled");
  }
  let isDue = false;
  const timer = setTimeout(10).then(() => (isDue = true));
  for (;;) if ((await session.exec("1")) && isDue) break;
  await timer;
});

test("a live run keeps the process alive, and an idle runtime does not", () => {
  const program = `
    import { Runtime } from "toolscript";
    const session = new Runtime({ embedder: () => [] }).session();
    session.events().next();
    session.exec("await new Promise(r => setTimeout(r, 200)); 'late'").then(({ text }) => console.log(text));`;
  assert.equal(node(program), "late");
});

test("it works in a worker thread, and ending that thread harms nothing", () => {
  const program = `
    import { once } from "node:events";
    import { setTimeout } from "node:timers/promises";
    import { Worker } from "node:worker_threads";
    import { Runtime } from "toolscript";
    import { childProcesses } from "./helpers.mjs";
    const source = \`
      import { parentPort } from "node:worker_threads";
      import { Runtime } from "toolscript";
      const tools = { mark: { execute: () => parentPort.postMessage("busy") } };
      await new Runtime({ tools, limits: { cpuMs: 600000 } }).session().exec("await tools.mark(); for (;;);");\`;
    for (let round = 0; round < 5; round++) {
      const worker = new Worker(source, { eval: true });
      await once(worker, "message");
      await worker.terminate();
    }
    while (process.platform === "linux" && childProcesses().length > 0) await setTimeout(10);
    console.log((await new Runtime().session().exec("await new Promise(r => setTimeout(r, 5)); 'alive'")).text);`;
  assert.equal(node(program), "alive");
});

test("the worker is confined", { skip: process.platform !== "linux" }, () => {
  const program = `
    import { readFileSync } from "node:fs";
    import { Runtime } from "toolscript";
    import { childProcesses } from "./helpers.mjs";
    const session = new Runtime().session();
    await session.exec("1");
    console.log(readFileSync("/proc/" + childProcesses()[0] + "/status", "utf8"), session);`;
  assert.match(node(program), /Seccomp:\t2/);
});

test("fake timers do not hang later runs", () => {
  const program = `
    import { mock } from "node:test";
    import { Runtime } from "toolscript";
    const session = new Runtime().session();
    mock.timers.enable();
    await session.exec("1");
    mock.timers.reset();
    console.log((await session.exec("await new Promise(r => setTimeout(r, 10)); 2")).text);`;
  assert.equal(node(`process.removeAllListeners("warning"); ${program}`), "2");
});

test("a wait that is woken many times loses no wake-up", async () => {
  const runtime = new Runtime({ limits: { workers: 1 } });
  const source = "let n = 0;" + "n++;".repeat(2000);
  const checks = await Promise.all(Array.from({ length: 100 }, () => runtime.session().check(source)));
  assert.deepEqual(checks.flat(), []);
});

test("threads are used only when they are asked for", { skip: process.platform !== "linux" }, () => {
  const threadsFor = (isolation) =>
    node(`
      import { readdirSync, readFileSync } from "node:fs";
      import { Runtime } from "toolscript";
      const { text } = await new Runtime({ isolation: ${isolation} }).session().exec("6 * 7");
      const names = readdirSync("/proc/self/task").map((id) => readFileSync(\`/proc/self/task/\${id}/comm\`, "utf8"));
      console.log(text, names.some((name) => name.startsWith("toolscript-work")));`);
  assert.deepEqual([threadsFor("undefined"), threadsFor("'thread'")], ["42 false", "42 true"]);
  assert.throws(() => new Runtime({ isolation: "none" }), /isolation/);
});

// The three rules, and the rest of what a host has.
import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { messages, Output, Runtime } from "toolscript";
import { node, PNG } from "./helpers.mjs";

function logged(log, traitsByName) {
  const tool = (name, traits) => ({
    description: `Handles ${name}.`,
    ...traits,
    async execute() {
      log.push(`start ${name}`);
      await setTimeout(10);
      log.push(`end ${name}`);
      return name;
    },
  });
  return Object.fromEntries(Object.entries(traitsByName).map(([name, traits]) => [name, tool(name, traits)]));
}

const sessionWith = (log, traits) => new Runtime({ tools: logged(log, traits) }).session();

test("a goal proposal is a barrier", async () => {
  const log = [];
  await sessionWith(log, { a: {}, b: {}, update_goal: {}, c: {} }).exec(
    "await Promise.all([tools.a(), tools.b(), tools.update_goal(), tools.c()])",
  );
  assert.deepEqual(log.slice(0, 2), ["start a", "start b"]);
  assert.deepEqual(log.slice(4), ["start update_goal", "end update_goal", "start c", "end c"]);
});

test("a deferred schema is loaded by search", async () => {
  const session = sessionWith([], { invoices: { deferred: true } });
  assert.doesNotMatch(JSON.stringify(session.definitions()), /Handles invoices/);
  assert.match((await session.call("tool_search", '{"query": "invoices"}')).text, /Handles invoices/);
});

test("no script can catch a terminal proposal", async () => {
  const log = [];
  const report = await sessionWith(log, { finish: { terminal: true }, after: {} }).exec(
    "try { await tools.finish() } finally { await tools.after() }",
  );
  assert.deepEqual([report.terminatesTurn, log], [true, ["start finish", "end finish"]]);
});

test("scopes only narrow", async () => {
  const runtime = new Runtime({ tools: logged([], { fs_read: {}, fs_write: {}, net: {} }) });
  const session = runtime.session({ allow: ["fs_*"], tools: { fs_read: { execute: () => "replaced" } } });
  const child = session.child({ allow: ["fs_*", "net"], deny: ["fs_write"] });
  assert.equal(
    (await child.exec("ALL_TOOLS.map(tool => tool.name).filter(name => name != 'tool_search').join()")).text,
    "fs_read",
  );
  assert.equal((await child.exec("await tools.fs_read()")).text, "replaced");
  runtime.setTools(logged([], { fs_new: {} }));
  assert.equal((await child.exec("await tools.fs_new()")).text, "fs_new");
});

test("a barrier can run a sub-agent's script", async () => {
  const delegate = {
    barrier: true,
    execute: async () => (await setTimeout(1), await session.exec("await tools.leaf()")).text,
  };
  const session = new Runtime({
    tools: { delegate, ...logged([], { leaf: { barrier: true } }) },
    limits: { wallMs: 1900 },
  }).session();
  assert.equal((await session.exec("await tools.delegate()")).text, "leaf");
});

test("events come while the run goes on", async () => {
  const seen = Promise.withResolvers();
  const session = new Runtime({
    tools: { work: { execute: (_, { progress }) => (progress("halfway"), seen.promise) } },
  }).session();
  const events = session.events();
  const run = session.exec("text('hello'); await tools.work()", { id: "call_1" });
  const heard = [];
  for await (const event of events) {
    heard.push(`${event.parentId} ${event.kind} ${event.text ?? event.call.tool}`);
    if (event.kind === "call_progress") seen.resolve();
    if (event.kind === "call_ended") break;
  }
  const expected = [
    "output hello",
    "call_queued work",
    "call_started work",
    "call_progress halfway",
    "call_ended work",
  ];
  assert.deepEqual(
    heard,
    expected.map((line) => `call_1 ${line}`),
  );
  assert.equal((await run).isError, false);
});

test("media, a model override and retained output reach the host", async () => {
  const media = [{ mimeType: "image/png", data: PNG }];
  const shot = { retained: true, execute: () => new Output("taken", { media, modelOverride: "vision" }) };
  const session = new Runtime({ tools: { shot } }).session();
  const report = await session.exec("await tools.shot(); undefined", { id: "call_1" });
  assert.deepEqual([report.media, report.modelOverride, report.retained[0].output], [media, "vision", "taken"]);
  const [result] = messages("anthropic", [report])[0].content;
  assert.deepEqual([result.tool_use_id, result.content.at(-1).type], ["call_1", "image"]);
  assert.equal(session.definitions("openai")[0].function.name, "exec");
});

test("a limit is named, and the check runs nothing", async () => {
  const session = new Runtime({ limits: { cpuMs: 50 } }).session();
  assert.equal((await session.exec("for (;;);")).error.limit, "cpu_ms");
  assert.equal((await session.check("for (;;);\nawait tools.missing()"))[0].line, 2);
});

test("the store, inputs and reuse", async () => {
  const log = [];
  const session = sessionWith(log, { write: {} });
  const failed = await session.exec("await tools.write(); null.x");
  await session.exec("await tools.write(); store('n', inputs.n)", { reuse: failed.runId, inputs: { n: 2n ** 63n } });
  assert.deepEqual(log, ["start write", "end write"]);
  const other = sessionWith([], {});
  other.importStore(session.exportStore());
  assert.equal((await other.exec("String(load('n'))")).text, String(2n ** 63n));
});

test("an embedder finds a tool by meaning", async () => {
  const embedder = async (texts) =>
    texts.map((text) => Float32Array.from(/automobile|car/.test(text) ? [1, 0] : [0, 1]));
  const runtime = new Runtime({
    tools: logged([], { weather: { deferred: true }, automobile: { deferred: true } }),
    embedder,
  });
  assert.match((await runtime.session().call("tool_search", { query: "car", limit: 1 })).text, /Handles automobile/);
});

test("MCP servers come from a configuration file, and do not keep the process alive", async (t) => {
  const folder = mkdtempSync(join(tmpdir(), "toolscript-"));
  t.after(() => rmSync(folder, { recursive: true }));
  const [inner, mcp] = [join(folder, "inner.json"), join(folder, "mcp.json")];
  const command = fileURLToPath(new URL("toolscript", import.meta.resolve("toolscript")));
  writeFileSync(inner, JSON.stringify({ mcpServers: {} }));
  writeFileSync(
    mcp,
    JSON.stringify({
      mcpServers: {
        demo: { command, args: ["serve", "--config", inner] },
        gone: { command: "no-such-program" },
      },
    }),
  );
  const script = "await tools.mcp__demo__exec({source: '6 * 7'})";
  const runtime = await new Runtime({ mcp }).ready();
  assert.equal((await runtime.session({ approve: () => true }).exec(script)).text, "42");
  assert.match(runtime.problems.join(), /no-such-program/);
  await runtime[Symbol.asyncDispose]();
  assert.equal((await runtime.session().exec("1")).isError, true);
  const program = `import { Runtime } from "toolscript";
    console.log((await new Runtime({ mcp: process.argv[1] }).session({ approve: () => true }).exec(process.argv[2])).text)`;
  assert.equal(node(program, mcp, script), "42");
});

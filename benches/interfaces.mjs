// Times each feature, small and large, through Rust, MCP, Python, Node and the command, in front of one MCP server.
// Usage: node benches/interfaces.mjs PATH_TO_TOOLSCRIPT PYTHON NODE_PACKAGE_FOLDER CATALOG.jsonl
// First build `driven.rs` with `cargo build --release --example driven`.
import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";
import { row, shown } from "../bindings/node/benches/timing.mjs";
import { catalogConfig } from "../tests/e2e/catalog-server.mjs";

const [toolscript, python, nodePackage, catalog] = process.argv.slice(2);
const RUNS = 5;
const rows = (count) => `Array.from({length: ${count}}, (_, id) => ({id, name: "row " + id}))`;
const calls = (count) => `for (let n = 0; n < ${count}; n++) await tools.echo({n});`;
// Each has its two sizes, and a script that gives its size. A retry's script follows a failed one.
const FEATURES = {
  "Calls in turn": { sizes: [1, 1000], script: (n) => `${calls(n)} ${n}` },
  "Rows, to a tool and back": {
    sizes: [10, 100_000],
    script: (n) => `(await tools.echo({rows: ${rows(n)}})).json().rows.length`,
  },
  "Rows, through the store": { sizes: [10, 100_000], script: (n) => `store("k", ${rows(n)}); load("k").length` },
  Searches: {
    sizes: [1, 100],
    script: (n) => `for (let n = 0; n < ${n}; n++) await tools.tool_search({query: "create an issue " + n}); ${n}`,
  },
  "Calls that the check reads": {
    sizes: [1, 1000],
    script: (n) => `await tools.echo({}); if (Date.now() < 0) { ${"await tools.echo({n: 1});".repeat(n)} } ${n}`,
  },
  "Calls that a retry reuses": {
    sizes: [1, 1000],
    failing: (n) => `${calls(n)} throw 1`,
    script: (n) => `${calls(n)} ${n}`,
  },
};

const scratch = fs.mkdtempSync(path.join(os.tmpdir(), "toolscript-"));
const [tools, config] = ["tools.jsonl", "config.json"].map((name) => path.join(scratch, name));
const echo = JSON.stringify({ name: "echo", inputSchema: { type: "object" } });
fs.writeFileSync(tools, `${echo}\n${fs.readFileSync(catalog, "utf8")}`);
fs.writeFileSync(config, catalogConfig(tools));

// A program that answers each line of JSON with one.
function converse(command, args) {
  const child = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const ask = async (message) => {
    child.stdin.write(`${JSON.stringify(message)}\n`);
    return JSON.parse((await lines.next()).value);
  };
  return { ask, close: () => child.stdin.end() };
}

async function timed(work) {
  const began = performance.now();
  const text = await work();
  return { text, ms: performance.now() - began };
}

const serve = converse(toolscript, ["serve", "--config", config]);
const request = async (method, params) => (await serve.ask({ jsonrpc: "2.0", id: 1, method, params })).result;
await request("initialize", {
  protocolVersion: "2025-06-18",
  capabilities: {},
  clientInfo: { name: "b", version: "1" },
});
const rust = converse(path.join(path.dirname(toolscript), "examples/driven"), [config]);
const driver = converse(python, [path.join(import.meta.dirname, "../bindings/python/benches/driven.py"), config]);
const { Runtime } = await import(pathToFileURL(path.resolve(nodePackage, "dist/index.js")));
const runtime = await new Runtime({ mcp: config }).ready();
const session = runtime.session();

const INTERFACES = {
  Rust: rust.ask,
  MCP: (args) => timed(async () => (await request("tools/call", { name: "exec", arguments: args })).content[0].text),
  Python: driver.ask,
  Node: (args) => timed(async () => (await session.call("exec", args)).text),
  // The run's own time, from its log, without the start of the server.
  Command({ source }) {
    const log = path.join(scratch, "log");
    const { stdout } = spawnSync(toolscript, ["run", "--config", config, "--log", log], { input: source });
    const { ms } = JSON.parse(fs.readFileSync(log, "utf8"));
    fs.rmSync(log);
    return { text: `${stdout}`.trim(), ms };
  },
};

async function median(exec, { script, failing }, size) {
  const times = [];
  for (let run = 0; run < RUNS; run++) {
    const reuse = failing && /reuse\W+(\w{12,})/.exec((await exec({ source: failing(size) })).text)[1];
    const { text, ms } = await exec({ source: script(size), reuse });
    assert.equal(text.split("\n")[0], `${size}`);
    times.push(ms);
  }
  return shown(times.sort((a, b) => a - b)[RUNS >> 1]);
}

row("Feature", "Size", ...Object.keys(INTERFACES));
for (const [name, feature] of Object.entries(FEATURES)) {
  for (const size of feature.sizes) {
    const cells = [];
    for (const exec of Object.values(INTERFACES)) {
      // The command keeps no session to retry in.
      cells.push(feature.failing && exec === INTERFACES.Command ? "" : await median(exec, feature, size));
    }
    row(name, size.toLocaleString("en-US"), ...cells);
  }
}
serve.close();
rust.close();
driver.close();
await runtime.close();
fs.rmSync(scratch, { recursive: true });

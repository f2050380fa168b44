// What `toolscript serve` and `toolscript run` add, timed from outside. Prints medians.
// Usage: node benches/gateway.mjs PATH_TO_TOOLSCRIPT [CATALOG.jsonl]
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { catalogConfig } from "../tests/e2e/catalog-server.mjs";

const [toolscript, given] = process.argv.slice(2);
const scratch = fs.mkdtempSync(path.join(os.tmpdir(), "toolscript-"));
const save = (name, text) => (fs.writeFileSync(path.join(scratch, name), text), path.join(scratch, name));
const echo = JSON.stringify({ server: "s", name: "echo", inputSchema: { type: "object" } });
const config = catalogConfig(save("tools.jsonl", `${echo}\n${given ? fs.readFileSync(given, "utf8") : ""}`));
const { command, args } = JSON.parse(config).mcpServers.catalog;
const serve = [toolscript, ["serve", "--config", save("config.json", config)]];

async function connect(command, args) {
  const child = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  let id = 0;
  const request = async (method, params) => {
    child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: ++id, method, params })}\n`);
    const { result, error } = JSON.parse((await lines.next()).value);
    if (error || result.isError) throw new Error(JSON.stringify(error ?? result));
  };
  await request("initialize", {
    protocolVersion: "2025-06-18",
    capabilities: {},
    clientInfo: { name: "b", version: "1" },
  });
  await request("tools/list", {});
  return {
    call: (name, args) => request("tools/call", { name, arguments: args }),
    close: () => (child.stdin.end(), once(child, "exit")),
  };
}

async function median(name, count, work, pauseMs = 0) {
  const times = [];
  for (let n = 0; n < count; n++) {
    if (pauseMs) await setTimeout(pauseMs);
    const began = performance.now();
    await work();
    times.push(performance.now() - began);
  }
  console.log(`${name}: ${Math.round(1000 * times.sort((a, b) => a - b)[count >> 1])} µs`);
}

await median("run -e, from start to exit", 50, () => execFileSync(toolscript, ["run", "-e", "text(1)"]));
await median("start and list, direct", 10, async () => (await connect(command, args)).close());
await median("start and list, through serve", 10, async () => (await connect(...serve)).close());
const [direct, gateway] = [await connect(command, args), await connect(...serve)];
const source = "text((await tools.mcp__s__echo(inputs)).output.length)";
for (const [bytes, count] of [
  [1, 5000],
  [1e6, 20],
  [1e7, 5],
]) {
  const inputs = { text: "x".repeat(bytes) };
  await median(`a call of ${bytes} bytes, direct`, count, () => direct.call("mcp__s__echo", inputs));
  await median(`a call of ${bytes} bytes, through exec`, count, () => gateway.call("exec", { source, inputs }));
}
const small = { text: "x" };
await median("a call after idleness, direct", 21, () => direct.call("mcp__s__echo", small), 500);
await median("a call after idleness, through exec", 21, () => gateway.call("exec", { source, inputs: small }), 500);
await median("tool_search", 500, () => gateway.call("tool_search", { query: "create an issue" }));
await Promise.all([direct.close(), gateway.close()]);
fs.rmSync(scratch, { recursive: true });

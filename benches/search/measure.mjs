// Measures tool_search on a labelled set: recall, and the characters that a model reads.
//
//     node benches/search/measure.mjs PATH_TO_TOOLSCRIPT SET_FOLDER [--embeddings URL] [--floor AT_1,AT_5] [--chars MEAN]
//
// The folder has tools.jsonl, with {id, server, name, description, inputSchema}, and queries.jsonl, with {query, relevant}.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";
import { catalogConfig, readCatalog, readLines } from "../../tests/e2e/catalog-server.mjs";

const text = { type: "string" };
const { values, positionals } = parseArgs({
  options: { embeddings: text, floor: text, chars: text },
  allowPositionals: true,
});
const [toolscript, folder] = positionals;
const catalog = path.resolve(folder, "tools.jsonl");
const names = new Map(readCatalog(catalog).map((tool) => [tool.id, tool.name]));
const queries = readLines(path.join(folder, "queries.jsonl"));

const scratch = fs.mkdtempSync(path.join(os.tmpdir(), "toolscript-"));
process.on("exit", () => fs.rmSync(scratch, { recursive: true }));
const config = JSON.parse(catalogConfig(catalog));
if (values.embeddings) config.search = { embeddings: { url: values.embeddings, model: "all-MiniLM-L6-v2" } };
fs.writeFileSync(`${scratch}/config.json`, JSON.stringify(config));

const gateway = spawn(toolscript, ["serve", "--config", `${scratch}/config.json`], {
  stdio: ["pipe", "pipe", "inherit"],
});
const replies = createInterface(gateway.stdout)[Symbol.asyncIterator]();
async function request(method, params) {
  gateway.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: 1, method, params })}\n`);
  return JSON.parse((await replies.next()).value).result;
}
const call = async (name, args) => (await request("tools/call", { name, arguments: args })).content[0].text;
await request("initialize", {
  protocolVersion: "2025-06-18",
  capabilities: {},
  clientInfo: { name: "measure", version: "1" },
});

// Only a search by meaning has hits for this, so it shows when the tools have been embedded.
for (let tries = 0; values.embeddings && (await call("tool_search", { query: "qqq" })).startsWith("No tool"); tries++) {
  assert.ok(tries < 100, "the embeddings are not used");
}
const source = "(await tools.tool_search(inputs)).tools.map((tool) => tool.name)";
const [hits, sizes] = [{ 1: 0, 5: 0 }, []];
for (const { query, relevant } of queries) {
  const found = JSON.parse(await call("exec", { source, inputs: { query } }));
  for (const count of [1, 5]) hits[count] += relevant.some((id) => found.slice(0, count).includes(names.get(id)));
  sizes.push([...(await call("tool_search", { query }))].length);
}
gateway.stdin.end();

const recalls = [1, 5].map((count) => (100 * hits[count]) / queries.length);
const mean = Math.round(sizes.reduce((sum, size) => sum + size) / sizes.length);
const median = sizes.sort((a, b) => a - b)[sizes.length >> 1];
console.log(
  `${path.basename(folder)}: recall@1 ${recalls[0].toFixed(1)}, recall@5 ${recalls[1].toFixed(1)}, ` +
    `${mean} characters a search (median ${median}, most ${sizes.at(-1)}), ${queries.length} queries`,
);
values.floor?.split(",").forEach((floor, index) => assert.ok(recalls[index] >= floor, `recall is under ${floor}`));
assert.ok(mean <= (values.chars ?? Infinity), `a search reads over ${values.chars} characters`);

// Checks the declarations of a catalogue's tools with `tsc --strict`, and counts those with `unknown`.
// Usage: node tests/e2e/signatures.mjs PATH_TO_TOOLSCRIPT CATALOG.jsonl
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { catalogConfig, readCatalog } from "./catalog-server.mjs";

const [toolscript, catalog] = process.argv.slice(2);
const scratch = fs.mkdtempSync(path.join(os.tmpdir(), "toolscript-"));
process.on("exit", () => fs.rmSync(scratch, { recursive: true }));
const config = path.join(scratch, "config.json");
fs.writeFileSync(config, catalogConfig(catalog));
const run = (...args) =>
  execFileSync(toolscript, [...args, "--config", config], { maxBuffer: 1 << 28, encoding: "utf8" });

const script = `for (const {name} of ALL_TOOLS) if (name !== "tool_search")
  text([name, (await tools.tool_search("select:" + name)).tools[0].signature])`;
const signatures = run("run", "-e", script)
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line));
const tools = new Map(readCatalog(catalog).map((tool) => [tool.name, tool]));
assert.equal(signatures.length, tools.size);
const declarations = path.join(scratch, "tools.ts");
fs.writeFileSync(
  declarations,
  signatures.map(([, signature], n) => `namespace tool${n} {\n${signature}\n}\n`).join(""),
);
execFileSync(path.join(import.meta.dirname, "node_modules/.bin/tsc"), ["--noEmit", "--strict", declarations], {
  stdio: "inherit",
  cwd: scratch,
});

// Whether a schema leaves some value open: an empty schema, or an array or object with nothing said of its contents.
const NARROWING = ["type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf", "properties", "items", "prefixItems"];
function isOpen(schema) {
  if (typeof schema !== "object" || schema === null) return schema === true;
  const has = (type) => [schema.type].flat().includes(type);
  const tuple = schema.prefixItems ?? (Array.isArray(schema.items) ? schema.items : undefined);
  const named = ["properties", "$defs", "definitions"].flatMap((key) => Object.values(schema[key] ?? {}));
  const listed = ["anyOf", "oneOf", "allOf", "items", "prefixItems", "additionalProperties"].flatMap(
    (key) => schema[key] ?? [],
  );
  return (
    !NARROWING.some((key) => key in schema) ||
    (has("array") && (tuple ? !(schema.maxItems <= tuple.length) : !schema.items)) ||
    (has("object") && !schema.properties && schema.additionalProperties === undefined) ||
    [...named, ...listed].some(isOpen)
  );
}
const withUnknown = signatures.filter(([, signature]) =>
  /\bunknown\b/.test(signature.replace(/\/\*\*.*?\*\/|"(\\.|[^"\\])*"/g, "")),
);
const uncalledFor = withUnknown
  .map(([name]) => tools.get(name))
  .filter((tool) => !isOpen(tool.inputSchema) && !isOpen(tool.outputSchema));
const sizes = JSON.parse(run("tools", "--json"));
console.log(`${signatures.length} declarations pass tsc. ${withUnknown.length} contain unknown.`);
console.log(`Their schemas leave nothing open in: ${uncalledFor.map((tool) => tool.name).join(", ")}`);
console.log(`The definitions take ${sizes.bytes} bytes, and listing the tools directly ${sizes.direct_bytes}.`);
assert.ok(uncalledFor.every((tool) => JSON.stringify(tool).includes('"$ref"')) && uncalledFor.length <= 2);

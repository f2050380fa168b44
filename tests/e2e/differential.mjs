// Runs the snippets in Node and in toolscript, and compares the answers.
//
//     node tests/e2e/differential.mjs PATH_TO_TOOLSCRIPT [TOPIC...] [--refusals]
//
// A file in snippets/ has one snippet a line: the body of an async arrow function, so an expression
// or a block. `«a ¦ b»` makes one snippet for each choice, and `#` starts a comment line. Errors are
// compared by name. A file may have these lines:
//
//     #! may refuse      toolscript may instead throw an error that says what is not supported
//     #! zones A B       run in each of these time zones, not only in UTC

import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";

const [toolscript, ...topics] = process.argv.slice(2).filter((arg) => arg !== "--refusals");
if (!toolscript) {
  console.error("usage: node tests/e2e/differential.mjs PATH_TO_TOOLSCRIPT [TOPIC...] [--refusals]");
  process.exit(2);
}

// Runs on both sides, so it depends on nothing outside itself.
async function answerAll(snippets) {
  function show(value, ancestors = []) {
    if (typeof value === "string") return JSON.stringify(value);
    if (typeof value === "bigint") return `${value}n`;
    if (typeof value === "function") return "function";
    if (typeof value !== "object" || value === null) return Object.is(value, -0) ? "-0" : String(value);
    if (ancestors.includes(value)) return "cycle";
    if (value instanceof Error) return `error ${value.name}`;
    if (value instanceof Date) return `date ${value.getTime()}`;
    if (value instanceof RegExp) return `${value}`;
    const inner = (item) => show(item, [...ancestors, value]);
    const tag = Object.prototype.toString.call(value).slice(8, -1);
    if (Symbol.iterator in value) return `${tag}[${Array.from(value, inner)}]`;
    return `${tag}{${Object.keys(value).map((key) => `${inner(key)}:${inner(value[key])}`)}}`;
  }
  const answers = [];
  for (const snippet of snippets) {
    try {
      answers.push({ answer: show(await snippet()) });
    } catch (error) {
      answers.push({ answer: `throws ${show(error)}`, message: error?.message });
    }
  }
  console.log(JSON.stringify(answers));
}

function expand(line) {
  const choice = /«(.*?)»/.exec(line);
  if (!choice) return [line];
  return choice[1].split("¦").flatMap((text) => expand(line.replace(choice[0], () => text.trim())));
}

const scratch = mkdtempSync(join(tmpdir(), "differential-"));
process.on("exit", () => rmSync(scratch, { recursive: true }));
const [script, config] = [join(scratch, "batch.cjs"), join(scratch, "config.json")];
const limits = { source_bytes: 1e7, output_chars: 1e7, response_chars: 1e7 };
writeFileSync(config, JSON.stringify({ mcpServers: {}, limits }));

function run(program, args, zone) {
  const env = { ...process.env, TZ: zone, LC_ALL: "en_US.UTF-8" };
  return JSON.parse(execFileSync(program, args, { env, encoding: "utf8", maxBuffer: Infinity }));
}

const directory = new URL("snippets/", import.meta.url);
let [passed, failed, refused] = [0, 0, 0];
for (const file of readdirSync(directory).sort()) {
  if (topics.length && !topics.includes(basename(file, ".txt"))) continue;
  const lines = readFileSync(new URL(file, directory), "utf8").split(/\r?\n/);
  const snippets = lines.filter((line) => line && !line.startsWith("#")).flatMap(expand);
  const zones = lines
    .find((line) => line.startsWith("#! zones "))
    ?.split(" ")
    .slice(2) ?? ["UTC"];
  writeFileSync(script, `(${answerAll})([\n${snippets.map((snippet) => `async () => ${snippet}`).join(",\n")}\n])`);
  for (const zone of zones) {
    const expected = run(process.execPath, ["--no-warnings", script], zone);
    const actual = run(toolscript, ["run", script, "--config", config], zone);
    snippets.forEach((snippet, index) => {
      const [wanted, { answer, message = "" }] = [expected[index].answer, actual[index]];
      if (answer === wanted) {
        passed++;
      } else if (lines.includes("#! may refuse") && message.includes("is not supported")) {
        passed++;
        refused++;
        if (process.argv.includes("--refusals")) console.log(`refused: ${snippet}\n  ${message}`);
      } else {
        failed++;
        console.log(`FAIL ${file} (${zone}): ${snippet}\n  node:       ${wanted}\n  toolscript: ${answer} ${message}`);
      }
    });
  }
}
console.log(`${refused} of the passes were refusals that name what is not supported`);
console.log(`differential: ${passed} passed, ${failed} failed`);
process.exitCode = failed || !passed ? 1 : 0;

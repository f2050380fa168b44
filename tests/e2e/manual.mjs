// Runs the manual's scripts, commands and configurations, and fails if a page has a block that no test covers.
// Usage: node tests/e2e/manual.mjs PATH_TO_TOOLSCRIPT
//
// A `text` block right after a block is its output. A command that is meant to fail says so with "# exits N". A page's
// latest configuration is its `servers.json`, with every URL pointed at a stand-in on loopback.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import path from "node:path";
import { json as readJson } from "node:stream/consumers";
import { after, test } from "node:test";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { Home } from "./home.mjs";

// Commands that cannot run here, by how they start, with the check that covers each or the reason.
const NOT_RUN = {
  "cargo run -- run examples/summary.js": ".ci/run",
  "cargo test --all-features": ".ci/run",
  "cargo install --locked --path": "tests/installed/check.sh",
  "pip install /path/to/toolscript/bindings/python": "bindings/python/check.sh",
  "pip install '/path/to/toolscript/bindings/python[temporal]'": "bindings/python/install.sh",
  "(cd /path/to/toolscript/bindings/node && npm ci": "bindings/node/check.sh",
  "npm install /path/to/toolscript/bindings/node/": "bindings/node/check.sh",
  "temporal server start-dev": "tests/e2e/temporal.sh",
  "toolscript login": "tests/e2e/oauth.mjs; its flags are parsed here",
  "toolscript qwen": "tests/e2e/qwen-code.sh; its flags are parsed here",
  "benches/peers/compare.sh": "a benchmark, which installs the peers",
};

// Pages with one `text` block that is a drawing, and not the output of anything.
const DRAWINGS = ["docs/architecture.md"];

// Pages whose scripts need other tools than the command's own three.
const SCRIPT_CONFIGS = {
  "docs/ordering.md": {
    mcpServers: { shop: { command: "shop-server", prefix: "", approval: "allow" } },
    tools: { ship: { approval: "deny" } },
  },
};

// The MCP servers that the pages name, with their tools. Each call echoes its arguments.
const STAND_INS = {
  "shop-server": ["charge", "ship"],
  "github-mcp-server": ["get_issue", "get_secret", "merge_pull_request"],
};

const toolscript = path.resolve(process.argv[2]);
const repository = path.resolve(import.meta.dirname, "../..");
const read = (name) => fs.readFileSync(path.join(repository, name), "utf8");
const markdownIn = (folder) =>
  fs
    .readdirSync(path.join(repository, folder))
    .filter((name) => name.endsWith(".md"))
    .map((name) => path.join(folder, name));
const pages = [...markdownIn("."), ...markdownIn("docs")];

// It stands for each URL in the pages: an embeddings endpoint that works, or an MCP server that wants a login.
const hostedServer = http.createServer(async (request, response) => {
  if (!request.url.endsWith("/embeddings")) return response.writeHead(401, { "www-authenticate": "Bearer" }).end();
  const { input } = await readJson(request);
  response.end(JSON.stringify({ data: input.map((_, index) => ({ index, embedding: [1, 0] })) }));
});
await once(hostedServer.listen(0, "127.0.0.1"), "listening");
after(() => hostedServer.close());

const FENCED = /^```(.*)\n([^]*?)^```\n/gm;

function blocksOf(page) {
  const text = read(page);
  const blocks = [];
  let previousEnd;
  for (const { 0: whole, 1: language, 2: source, index } of text.matchAll(FENCED)) {
    const previous = blocks.at(-1);
    if (language === "text" && previous?.output === undefined && index === previousEnd + 1) {
      previous.output = source;
    } else {
      blocks.push({ page, line: text.slice(0, index).split("\n").length, language, source });
    }
    previousEnd = index + whole.length;
  }
  return blocks;
}

function commandsOf(block) {
  return block.source.replaceAll("\\\n", "").trim().split("\n");
}

function newHome(t) {
  const home = new Home(t);
  fs.symlinkSync(toolscript, `${home.bin}/toolscript`);
  for (const name of ["LICENSE-APACHE", "LICENSE-MIT"]) home.write(`project/${name}`, read(name));
  for (const [server, names] of Object.entries(STAND_INS)) {
    const tools = names.map((name) => JSON.stringify({ name, inputSchema: { type: "object" } }));
    const catalog = home.write(`${server}.jsonl`, tools.join("\n"));
    const program = `#!/bin/sh\nexec "${process.execPath}" "${import.meta.dirname}/catalog-server.mjs" "${catalog}"\n`;
    fs.chmodSync(home.write(`bin/${server}`, program), 0o755);
  }
  const settings = { mcpServers: { github: { command: "github-mcp-server" } } };
  home.write(".claude.json", settings);
  home.write("project/servers.json", settings);
  return home;
}

function shell(home, command) {
  return new Promise((resolve) => {
    const options = { cwd: home.project, env: home.env, timeout: 20_000 };
    const child = execFile("sh", ["-c", command], options, (error, stdout, stderr) =>
      resolve({ code: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
    );
    child.stdin.end();
  });
}

// Takes out what differs from one run to the next.
function steady(text) {
  return text
    .replaceAll(/\b[0-9a-f]{20}\b/g, "ID")
    .replaceAll(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, "TIME")
    .replaceAll(/ +[\d.]+ (?:µs|ms|s)\b/g, " DURATION")
    .replaceAll(/\|[ █·]{40}\|/g, "BAR")
    .trim();
}

function assertShown(home, block, printed) {
  if (block.output === undefined) return;
  assert.equal(steady(printed.replaceAll(home.project, "/path/to")), steady(block.output));
}

async function runScript(home, block) {
  assert.ok(block.output, "a script needs its output after it");
  home.write("project/script.js", block.source);
  let command = "toolscript run --json script.js";
  if (block.page in SCRIPT_CONFIGS) command += ` --config ${home.write("tools.json", SCRIPT_CONFIGS[block.page])}`;
  const { stdout } = await shell(home, command);
  assertShown(home, block, JSON.parse(stdout).text);
}

async function runCommand(home, line) {
  let command = line.replace(/ +# .*/, "");
  if (Object.keys(NOT_RUN).some((start) => line.startsWith(start))) {
    if (!command.startsWith("toolscript ")) return "";
    command += " --help";
  }
  assert.match(command, /^toolscript /, "another program's command belongs in NOT_RUN");

  // There is no terminal, so --yes stands for the reader's answer.
  const isInit = command.startsWith("toolscript init claude");
  if (isInit && !command.includes("--yes")) command += " --yes";

  const { code, stdout, stderr } = await shell(home, command);
  assert.equal(code, Number(line.match(/# exits (\d+)/)?.[1] ?? 0), `${command}\n${stdout}${stderr}`);
  if (isInit) {
    const servers = Object.keys(JSON.parse(home.read(".claude.json")).mcpServers);
    assert.deepEqual(servers, command.includes("--undo") ? ["github"] : ["toolscript"]);
  }
  return stdout;
}

async function runCommands(home, block) {
  let printed = "";
  for (const line of commandsOf(block)) printed += await runCommand(home, line);
  assertShown(home, block, printed);
}

// A client's entry, which starts toolscript.
async function connectTo(home, entry) {
  const args = entry.args.map((arg) => arg.replace("/path/to", home.project));
  const client = new Client({ name: "manual", version: "1" });
  await client.connect(new StdioClientTransport({ command: entry.command, args, env: home.env, cwd: home.project }));
  try {
    const { tools } = await client.listTools();
    assert.deepEqual(tools.map(({ name }) => name).sort(), ["exec", "tool_search", "wait"]);
  } finally {
    await client.close();
  }
}

async function loadConfiguration(home, block) {
  if (block.language === "json") {
    const entry = JSON.parse(block.source).mcpServers?.toolscript;
    if (entry) return connectTo(home, entry);
  }
  const origin = `http://127.0.0.1:${hostedServer.address().port}`;
  home.write("project/servers.json", block.source.replaceAll(/https?:\/\/[^/"]+/g, origin));
  const { code, stdout, stderr } = await shell(home, "toolscript status --json --config servers.json");
  assert.ok(code === 0 || code === 1, stderr);
  const { servers, problems } = JSON.parse(stdout);
  // A file that shows only the search settings has no servers.
  assert.deepEqual(
    problems.filter((problem) => !problem.includes("has no servers")),
    [],
  );
  // The page on `status` shows this one as down.
  const down = servers.filter(({ name, state }) => name !== "notes" && !["ready", "needs_login"].includes(state));
  assert.deepEqual(down, []);
}

// The README's Rust example is compiled with the crate's own dependencies, so a reader's must be of the same versions.
function compareManifest(_home, block) {
  assert.match(block.source, /^\[dependencies\]/, "only a Cargo.toml is expected in TOML");
  const manifest = read("Cargo.toml");
  const versionOf = (name, text) => text.match(new RegExp(`^${name} = (?:{ version = )?"(\\d+)`, "m"))?.[1];
  for (const name of ["schemars", "serde", "tokio"]) {
    assert.equal(versionOf(name, block.source), versionOf(name, manifest), name);
  }
  assert.ok(manifest.includes(block.source.match(/^\[profile\..*/m)[0]));
}

async function compareUsage(home, block) {
  if (DRAWINGS.includes(block.page)) {
    assert.equal(blocksOf(block.page).filter(({ language }) => language === "text").length, 1);
    return;
  }
  const lines = commandsOf(block);
  assert.ok(
    lines.every((line) => line.startsWith("toolscript ")),
    "a text block is the output of the block before it, or the list of commands",
  );
  const help = await shell(home, "toolscript --help");
  const commands = [...help.stdout.matchAll(/^ {2}([a-z]+) {2}/gm)].map(([, name]) => name);
  assert.deepEqual([...lines.map((line) => line.split(" ")[1]), "help"].sort(), commands.sort());
  for (const line of lines) {
    const { stdout } = await shell(home, `toolscript ${line.split(" ")[1]} --help`);
    for (const [flag] of line.matchAll(/--[a-z-]+/g)) assert.match(stdout, new RegExp(`${flag}\\s`), line);
  }
}

function requireDoctest(_home, block) {
  assert.ok(read("src/lib.rs").includes(`include_str!("../${block.page}")`), "src/lib.rs must list the page");
}

// The packages' own manual tests run every such block of the README and docs/.
function requireOutput(_home, block) {
  assert.ok(block.page === "README.md" || block.page.startsWith("docs/"), "the packages do not test this page");
  assert.ok(block.output, "a program needs its output after it");
}

const CHECKS = {
  js: runScript,
  sh: runCommands,
  json: loadConfiguration,
  jsonc: loadConfiguration,
  toml: compareManifest,
  text: compareUsage,
  rust: requireDoctest,
  "rust,no_run": requireDoctest,
  python: requireOutput,
  ts: requireOutput,
};

for (const page of pages) {
  test(`the examples in ${page} work as shown`, async (t) => {
    assert.doesNotMatch(read(page).replaceAll(FENCED, ""), /^[ >]*(```|~~~)/m, "a fence must be ``` at the margin");
    const home = newHome(t);
    for (const block of blocksOf(page)) {
      await t.test(`${block.language} at ${page}:${block.line}`, async () => {
        assert.ok(Object.hasOwn(CHECKS, block.language), "no test covers this language");
        await CHECKS[block.language](home, block);
      });
    }
  });
}

test("every command that is not run is still in the manual", () => {
  const shellBlocks = pages.flatMap(blocksOf).filter(({ language }) => language === "sh");
  const lines = shellBlocks.flatMap(commandsOf);
  const gone = Object.keys(NOT_RUN).filter((start) => !lines.some((line) => line.startsWith(start)));
  assert.deepEqual(gone, []);
});

function anchorsOf(page) {
  const headings = [...read(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) => heading.toLowerCase());
  return headings.map((heading) => heading.replaceAll(/[^\w -]/g, "").replaceAll(" ", "-"));
}

test("every link leads to a file and a heading that exist", () => {
  const broken = [];
  for (const page of pages) {
    const prose = read(page).replaceAll(FENCED, "");
    for (const [link, file, anchor] of prose.matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)) {
      const target = file ? path.join(path.dirname(page), file) : page;
      const exists = fs.existsSync(path.join(repository, target));
      if (!exists || (anchor && !anchorsOf(target).includes(anchor))) broken.push(`${page}: ${link}`);
    }
  }
  assert.deepEqual(broken, []);
});

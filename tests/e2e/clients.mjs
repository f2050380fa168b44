// Real clients in front of `serve`, each with its entry from the manual. Started by clients.sh.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { describe, test } from "node:test";
import { Home, modules, setUpClaudeCode, setUpCodex, setUpQwenCode } from "./home.mjs";
import { scriptedModel } from "./model.mjs";

const toolscript = path.resolve(process.argv[2]);
const manual = fs.readFileSync(path.join(import.meta.dirname, "../../docs/clients.md"), "utf8");
const [codexProgram] = fs.globSync(`${modules}/@openai/codex/vendor/*/bin/codex`);

const lastMessage = (request) => request.messages.findLast((message) => message.role !== "system");
const namespaceTools = (tools) =>
  tools.flatMap((space) => space.tools?.map((tool) => ({ ...tool, name: `${space.name}.${tool.name}` })) ?? []);

// `heading` is the client's section of the manual, and `prefix` is what it puts before our tools' names.
// From a request to the model, `tools` takes the definitions, and `told` the result of the last call.
const codex = {
  heading: "Codex",
  setUp: setUpCodex,
  command: [codexProgram, "exec", "--skip-git-repo-check", "Go"],
  prefix: "mcp__toolscript.",
  tools: (request) => namespaceTools(request.tools),
  told: (request) => request.input.at(-1).output,
};
const CLIENTS = {
  "Claude Code": {
    heading: "Claude Code",
    setUp: setUpClaudeCode,
    command: [`${modules}/claude-code/claude`, "-p", "Go", "--allowedTools", "mcp__toolscript"],
    prefix: "mcp__toolscript__",
    offersRoots: true,
    tools: (request) => request.tools.filter((tool) => !tool.defer_loading),
    told: (request) => lastMessage(request).content,
  },
  Codex: codex,
  "Qwen Code": {
    heading: "Qwen Code",
    setUp: setUpQwenCode,
    command: ["qwen", "-p", "Go", "--allowed-tools", "mcp__toolscript"],
    prefix: "mcp__toolscript__",
    offersRoots: true,
    tools: (request) => request.tools.map((tool) => tool.function),
    told: (request) => lastMessage(request).content,
  },
};

// Runs a client while its model makes `calls`, one in each turn. `files` changes the file server's entry.
async function drive(t, client, calls, files = {}) {
  const { url, requests } = await scriptedModel(t, [...calls.map((call) => [call]), "Done."]);
  const home = new Home(t);
  fs.symlinkSync(toolscript, `${home.bin}/toolscript`);
  home.write("project/a.txt", "40");
  home.write("project/b.txt", "2");
  const mcpServers = {
    files: { command: `${modules}/.bin/mcp-server-filesystem`, args: [home.project], ...files },
    silent: { command: process.execPath, args: ["-e", "process.stdin.resume()"] },
  };
  const config = home.write("servers.json", { mcpServers, approval: "allow" });
  const [, entry] = manual.split(`\n## ${client.heading}\n`)[1].match(/```\w+\n([^]*?)```/);
  client.setUp(home, url, entry.replace("/path/to/servers.json", config));

  const [program, ...args] = client.command;
  const { code, stdout, stderr } = await home.run(program, args);
  assert.deepEqual([code, stdout.trim(), requests.length], [0, "Done.", calls.length + 1], stderr);
  // Some clients wrap a result in JSON, so its quotes are unescaped to read alike in all.
  const told = requests.slice(1).map((request) => JSON.stringify(client.told(request) ?? "").replace(/\\+"/g, '"'));
  return { home, requests, told };
}

const ours = (client, tools) => tools.filter((tool) => tool.name.startsWith(client.prefix));
const names = (client, tools) => ours(client, tools).map((tool) => tool.name.slice(client.prefix.length));

const ADD_FILES = `
  const found = await tools.mcp__files__search_files({path: ".", pattern: "*.txt"});
  const reads = found.output.split("\\n").map((path) => tools.mcp__files__read_text_file({path}));
  const [a, b] = (await Promise.all(reads)).map((file) => Number(file.output));
  await tools.mcp__files__write_file({path: "sum.txt", content: String(a + b)});
  await tools.mcp__files__edit_file({path: "a.txt", edits: [{oldText: "40", newText: "added"}]});
  text("The sum is " + (a + b));`;
// 1,000 lines of 100 characters.
const FLOOD = `text(Array.from({length: 1000}, (_, n) => ("row " + n).padEnd(99, " and so on")).join("\\n") + ".");`;
// The message is in two parts, since some clients repeat the script beside its error.
const WRITE_AND_THROW = `
  await tools.mcp__files__write_file({path: "a.txt", content: "written"});
  throw new Error("out of " + "cheese");`;
const RECALL_ID = /recall\("([^"]+)"\) …\]/;

for (const [name, client] of Object.entries(CLIENTS)) {
  const call = (tool, args) => [client.prefix + tool, args];

  describe(name, () => {
    test("has our tools at once beside a server that hangs, and a script searches, reads and writes", async (t) => {
      const { home, requests, told } = await drive(t, client, [
        call("tool_search", { query: "search for files" }),
        call("exec", { source: ADD_FILES }),
      ]);
      assert.deepEqual(names(client, client.tools(requests[0])).toSorted(), ["exec", "tool_search", "wait"]);
      assert.match(told[0], /tools\.mcp__files__search_files\(/);
      assert.match(told[1], /The sum is 42/);
      assert.deepEqual([home.read("project/sum.txt"), home.read("project/a.txt")], ["42", "added"]);
    });

    test("shows the error and the ids of a script that prints too much and fails", async (t) => {
      const { home, told } = await drive(t, client, [call("exec", { source: FLOOD + WRITE_AND_THROW })]);
      assert.equal(home.read("project/a.txt"), "written");
      assert.match(told[0], /Error: out of cheese/);
      assert.match(told[0], /reuse: "[0-9a-f]{20}"/);
      assert.match(told[0], RECALL_ID);
    });

    test("shows the recall id of a script that prints too much", async (t) => {
      const { told } = await drive(t, client, [call("exec", { source: FLOOD })]);
      assert.match(told[0], RECALL_ID);
    });

    test("shows every declaration of a server that is not deferred", async (t) => {
      const { requests } = await drive(t, client, [], { deferred: false });
      const definitions = JSON.stringify(ours(client, client.tools(requests[0])));
      assert.equal(new Set(definitions.match(/mcp__files__\w+\(args/g)).size, 14);
    });

    if (!client.offersRoots) return;
    test("gives its roots to a file server that has no arguments", async (t) => {
      const source = `await tools.mcp__files__write_file({path: "a.txt", content: "written"})`;
      const { home, told } = await drive(t, client, [call("exec", { source })], { args: [] });
      assert.equal(home.read("project/a.txt"), "written", told[0]);
    });
  });
}

test("Codex, with a model for which it defers tools, shows our instructions and finds our tools", async (t) => {
  const client = { ...codex, command: [...codex.command, "--model", "gpt-5.5"] };
  const { home, requests } = await drive(t, client, [
    ["tool_search", { query: "files" }],
    [`${client.prefix}exec`, { source: ADD_FILES }],
  ]);
  assert.deepEqual(names(client, client.tools(requests[0])), []);
  assert.match(JSON.stringify(requests[0]), /behind this one: files, silent/);
  const found = namespaceTools(requests[1].input.at(-1).tools);
  assert.deepEqual(names(client, found).toSorted(), ["exec", "tool_search", "wait"]);
  assert.equal(home.read("project/sum.txt"), "42");
});

// Real clients in front of `serve`, each with the entry that `init` writes. Started by clients.sh.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { describe, test } from "node:test";
import { Home, modules, setUpClaudeCode, setUpCodex, setUpQwenCode } from "./home.mjs";
import { scriptedModel } from "./model.mjs";

const toolscript = path.resolve(process.argv[2]);
const [codexProgram] = fs.globSync(`${modules}/@openai/codex/vendor/*/bin/codex`);

const lastMessage = (request) => request.messages.findLast((message) => message.role !== "system");
const namespaceTools = (tools) =>
  tools.flatMap((space) => space.tools?.map((tool) => ({ ...tool, name: `${space.name}.${tool.name}` })) ?? []);

// Each of these gives a client `servers` of its own, before `init`. It allows the tools of `files`, except that it
// denies `move_file`, and asks about the tools of any other server.
const permissions = { allow: ["mcp__files"], deny: ["mcp__files__move_file"] };

function setUpClaudeCodeUser(home, url, mcpServers) {
  setUpClaudeCode(home, url, { mcpServers: {} });
  home.write(".claude.json", { mcpServers });
  home.write(".claude/settings.json", { permissions });
}

function setUpClaudeCodeProject(home, url, mcpServers) {
  setUpClaudeCode(home, url, { mcpServers });
  home.write(".claude.json", { projects: { [home.project]: { hasTrustDialogAccepted: true } } });
  home.write("project/.claude/settings.local.json", { permissions, enabledMcpjsonServers: Object.keys(mcpServers) });
}

function setUpCodexUser(home, url, { files, ...others }) {
  const allowed = { ...files, default_tools_approval_mode: "approve", disabled_tools: ["move_file"] };
  const line = ([key, value]) => `${key} = ${JSON.stringify(value)}\n`;
  const table = ([name, entry]) => `[mcp_servers.${name}]\n${Object.entries(entry).map(line).join("")}`;
  setUpCodex(
    home,
    url,
    Object.entries({ files: allowed, ...others })
      .map(table)
      .join("\n"),
  );
}

function setUpQwenCodeUser(home, url, mcpServers) {
  setUpQwenCode(home, url, JSON.stringify({ mcpServers, permissions, tools: { approvalMode: "default" } }));
}

async function setUpQwenCodeProject(home, url, mcpServers) {
  setUpQwenCodeUser(home, url, {});
  home.write("project/.qwen/settings.json", { mcpServers });
  await home.check("qwen", ["mcp", "approve", "--all"]);
}

// `name` is the client's name for `init`, and `prefix` is what it puts before our tools' names.
// From a request to the model, `tools` takes the definitions, and `told` the result of the last call.
const codex = {
  name: "codex",
  setUp: setUpCodexUser,
  token: { env_vars: ["MY_TOKEN"] },
  command: [codexProgram, "exec", "--skip-git-repo-check", "Go"],
  prefix: "mcp__toolscript.",
  tools: (request) => namespaceTools(request.tools),
  told: (request) => request.input.at(-1).output,
};
const CLIENTS = {
  "Claude Code": {
    name: "claude",
    setUp: setUpClaudeCodeUser,
    setUpProject: setUpClaudeCodeProject,
    command: [`${modules}/claude-code/claude`, "-p", "Go"],
    prefix: "mcp__toolscript__",
    offersRoots: true,
    tools: (request) => request.tools.filter((tool) => !tool.defer_loading),
    told: (request) => lastMessage(request).content,
  },
  Codex: codex,
  "Qwen Code": {
    name: "qwen",
    setUp: setUpQwenCodeUser,
    setUpProject: setUpQwenCodeProject,
    // It cannot show our questions, so the servers that it asks about get an entry of their own.
    askingPrefix: "mcp__toolscript-ask__",
    command: ["qwen", "-p", "Go"],
    prefix: "mcp__toolscript__",
    offersRoots: true,
    tools: (request) => request.tools.map((tool) => tool.function),
    told: (request) => lastMessage(request).content,
  },
};

// Runs `init`, and then the client while its model makes `calls`, one in each turn. `files` changes the file server's entry.
async function drive(t, client, calls, files = {}) {
  const { url, requests } = await scriptedModel(t, [...calls.map((call) => [call]), "Done."]);
  const home = new Home(t);
  fs.symlinkSync(toolscript, `${home.bin}/toolscript`);
  home.write("project/a.txt", "40");
  home.write("project/b.txt", "2");
  home.env.MY_TOKEN = "t0ken";
  const fileServer = { command: `${modules}/.bin/mcp-server-filesystem`, args: [home.project] };
  await client.setUp(home, url, {
    files: { ...fileServer, ...files },
    asked: fileServer,
    silent: { command: process.execPath, args: ["-e", "process.stdin.resume()"], trust: true },
  });
  assert.doesNotMatch(await home.check("toolscript", ["init", client.name, "--yes"]), / stays: /);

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
      // Codex's rule hides `move_file`, and the others' rules only refuse it.
      const declared = new Set(definitions.match(/mcp__files__(?!move_file)\w+\(args/g));
      assert.equal(declared.size, 13);
    });

    test("still refuses what it denied, and what it would have asked about", async (t) => {
      const move = `await tools.mcp__files__move_file({source: "a.txt", destination: "c.txt"})`;
      const write = `await tools.mcp__asked__write_file({path: "b.txt", content: "written"})`;
      const { home } = await drive(t, client, [
        call("exec", { source: move }),
        [`${client.askingPrefix ?? client.prefix}exec`, { source: write }],
      ]);
      assert.deepEqual([home.read("project/a.txt"), home.read("project/b.txt")], ["40", "2"]);
    });

    test("passes a token on to the server that had it", async (t) => {
      const script = `printenv MY_TOKEN > token.txt; exec ${modules}/.bin/mcp-server-filesystem .`;
      const files = { command: "sh", args: ["-c", script], ...client.token };
      const { home } = await drive(t, client, [call("exec", { source: ADD_FILES })], files);
      assert.equal(home.read("project/token.txt"), "t0ken\n");
    });

    if (client.setUpProject) {
      test("runs a project's approved servers with no new approval", async (t) => {
        const inProject = { ...client, setUp: client.setUpProject };
        const { home } = await drive(t, inProject, [["mcp__toolscript-project__exec", { source: ADD_FILES }]]);
        assert.equal(home.read("project/sum.txt"), "42");
      });
    }

    if (!client.offersRoots) return;
    test("gives its roots to a file server that has no arguments", async (t) => {
      const source = `await tools.mcp__files__write_file({path: "a.txt", content: "written"})`;
      const { home, told } = await drive(t, client, [call("exec", { source })], { args: [] });
      assert.equal(home.read("project/a.txt"), "written", told[0]);
    });
  });
}

test("Codex has our tools at once, even with a model for which it defers tools", async (t) => {
  const client = { ...codex, command: [...codex.command, "--model", "gpt-5.5"] };
  const { home, requests } = await drive(t, client, [[`${client.prefix}exec`, { source: ADD_FILES }]]);
  assert.deepEqual(names(client, client.tools(requests[0])).toSorted(), ["exec", "tool_search", "wait"]);
  assert.match(JSON.stringify(requests[0]), /behind this one: asked, files, silent/);
  assert.equal(home.read("project/sum.txt"), "42");
});

test("Claude Code has our tools at once beside a server that hangs, with an entry written by hand", async (t) => {
  const client = CLIENTS["Claude Code"];
  const { url, requests } = await scriptedModel(t, ["Done."]);
  const home = new Home(t);
  const silent = { command: process.execPath, args: ["-e", "process.stdin.resume()"] };
  home.write("project/servers.json", { mcpServers: { silent } });
  const args = ["serve", "--config", `${home.project}/servers.json`];
  client.setUp(home, url, { toolscript: { command: toolscript, args } });
  await home.run(client.command[0], client.command.slice(1));
  assert.deepEqual(names(client, client.tools(requests[0])).toSorted(), ["exec", "tool_search", "wait"]);
});

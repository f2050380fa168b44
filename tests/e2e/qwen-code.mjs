// Started by qwen-code.sh, with the paths of the command and of the qwen_chat example.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { Home, modules, setUpQwenCode } from "./home.mjs";
import { scriptedModel } from "./model.mjs";

const [toolscript, chat] = process.argv.slice(2).map((file) => path.resolve(file));

// Runs a program in a scratch home, while a model gives `replies` in turn: text, or tool calls.
async function drive(t, program, args, replies) {
  const { url, requests } = await scriptedModel(t, replies);
  const home = new Home(t);
  setUpQwenCode(home, url);
  home.write("project/note.txt", "forty-two");
  const files = { command: `${modules}/.bin/mcp-server-filesystem`, args: [home.project], trusted: true };
  home.write("project/config.json", { mcpServers: { files } });
  const began = performance.now();
  const { code, stdout, stderr } = await home.run(program, args);
  t.diagnostic(
    `${Math.round(performance.now() - began)} ms in all. ${stderr.match(/the turn took.*/g)?.join(", ") ?? ""}`,
  );
  assert.deepEqual(
    fs.readdirSync(home.temporary).filter((name) => name.startsWith("toolscript")),
    [],
  );
  const told = requests.map((request) => JSON.stringify(request.messages.at(-1).content));
  return { code, stdout, stderr, requests, told };
}

const exec = (source) => [["mcp__toolscript__exec", { source }]];

test("a task searches, runs a script, makes a non-terminal proposal and finishes", async (t) => {
  const { code, stdout, stderr, requests, told } = await drive(
    t,
    toolscript,
    ["qwen", "--yolo", "--config", "config.json", "-o", "model=any/name", "--", "--help me read the note"],
    [
      [["mcp__toolscript__tool_search", { query: "read text file" }]],
      exec("text((await tools.mcp__files__read_text_file('note.txt')).output)"),
      exec("await tools.finish({status: 'blocked'}); text('went ' + 'on')"),
      exec("try { await tools.finish({status: 'done'}) } finally { text('le' + 'ak') }"),
      "The note says forty-two.",
    ],
  );
  assert.deepEqual([code, stdout], [0, "The note says forty-two.\n"], stderr);
  assert.equal(requests[0].model, "any/name");
  assert.ok(requests[0].tools.some((tool) => tool.function.name === "mcp__toolscript__exec"));
  assert.match(JSON.stringify(requests[0].messages), /Without that call the task counts as failed/);
  [/--help me read the note/, /mcp__files__read_text_file/, /forty-two/, /not done.*went on/, /task is done/].forEach(
    (expected, turn) => assert.match(told[turn], expected),
  );
  assert.doesNotMatch(told[4], /leak/);
});

test("a task that never calls finish fails", async (t) => {
  const { code, stdout, stderr } = await drive(t, toolscript, ["qwen", "--yolo", "Do it"], ["All done!"]);
  assert.deepEqual([code, stdout], [1, "All done!\n"]);
  assert.match(stderr, /exit status: 0\) without calling finish/);
});

test("two turns share one process, and several of Qwen Code's own tools give one result", async (t) => {
  const { code, stdout, stderr, requests, told } = await drive(
    t,
    chat,
    ["Add them", "Look around"],
    [
      "```tool_search\nadd numbers\n```",
      "```exec\ntext(await tools.sum({numbers: [2, 3]}), '@note.txt')\n```",
      "Five.",
      [
        ["glob", { pattern: "*.txt" }],
        ["grep_search", { pattern: "forty" }],
      ],
      [["glob", { pattern: "*.json" }]],
      "Seen.",
    ],
  );
  assert.equal(code, 0, stderr);
  const events = stdout
    .trim()
    .split("\n")
    .map((line) => line.split(" "));
  assert.equal(new Set(events.map(([id]) => id)).size, 1);
  assert.equal(events.map(([, kind]) => kind).join(" "), "started result report result report result result");
  assert.match(JSON.stringify(requests[0].messages[0]), /fenced block/);
  assert.match(told[1], /sum\(args/);
  // A result stays text: Qwen Code does not read the file that it names.
  assert.ok(told[2].includes("@note.txt") && !told[2].includes("forty-two"), told[2]);
  assert.match(told[5], /config\.json/);
  assert.match(JSON.stringify(requests[5].messages), /Five\./);
});

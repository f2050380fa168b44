// Started by qwen-code.sh, with the paths of the command and of the qwen_chat example.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import path from "node:path";
import { json } from "node:stream/consumers";
import { test } from "node:test";

const [toolscript, chat] = process.argv.slice(2).map((file) => path.resolve(file));
const bin = path.join(import.meta.dirname, "node_modules/.bin");

// Runs a program in a scratch home, while a model gives `replies` in turn: text, or tool calls.
async function drive(t, program, args, replies) {
  const requests = [];
  const model = http.createServer(async (request, response) => {
    const body = await json(request);
    // Requests without tools are Qwen Code's own side jobs.
    const reply = body.tools?.length ? (replies[requests.push(body) - 1] ?? "Off script.") : "";
    const toCall = ([name, args], index) => ({
      index,
      id: `call_${requests.length}_${index}`,
      type: "function",
      function: { name, arguments: JSON.stringify(args) },
    });
    const isText = typeof reply === "string";
    const delta = { role: "assistant", ...(isText ? { content: reply } : { tool_calls: reply.map(toCall) }) };
    const chunk = (choice) =>
      `data: ${JSON.stringify({ id: "c", model: "scripted", choices: [{ index: 0, ...choice }] })}\n\n`;
    response.writeHead(200, { "content-type": "text/event-stream" });
    response.end(
      chunk({ delta }) + chunk({ delta: {}, finish_reason: isText ? "stop" : "tool_calls" }) + "data: [DONE]\n\n",
    );
  });
  await once(model.listen(0, "127.0.0.1"), "listening");

  const home = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "toolscript-")));
  t.after(() => (model.close(), fs.rmSync(home, { recursive: true })));
  const [project, temporary] = ["project", "tmp", ".qwen"].map(
    (name) => (fs.mkdirSync(`${home}/${name}`), `${home}/${name}`),
  );
  const settings = {
    general: { enableAutoUpdate: false },
    privacy: { usageStatisticsEnabled: false },
    telemetry: { enabled: false },
    memory: { enableManagedAutoMemory: false },
    security: { auth: { selectedType: "openai" } },
  };
  fs.writeFileSync(`${home}/.qwen/settings.json`, JSON.stringify(settings));
  fs.writeFileSync(`${project}/note.txt`, "forty-two");
  const files = { command: `${bin}/mcp-server-filesystem`, args: [project], trusted: true };
  fs.writeFileSync(`${project}/config.json`, JSON.stringify({ mcpServers: { files } }));
  const env = {
    PATH: `${bin}:${process.env.PATH}`,
    HOME: home,
    TMPDIR: temporary,
    OPENAI_BASE_URL: `http://127.0.0.1:${model.address().port}/v1`,
    OPENAI_API_KEY: "unused",
    OPENAI_MODEL: "scripted",
    QWEN_TELEMETRY_ENABLED: "false",
    QWEN_USAGE_STATISTICS_ENABLED: "false",
  };
  const began = performance.now();
  const [error, stdout, stderr] = await new Promise((done) =>
    execFile(program, args, { cwd: project, env, timeout: 120_000 }, (...all) => done(all)),
  );
  t.diagnostic(
    `${Math.round(performance.now() - began)} ms in all. ${stderr.match(/the turn took.*/g)?.join(", ") ?? ""}`,
  );
  assert.deepEqual(
    fs.readdirSync(temporary).filter((name) => name.startsWith("toolscript")),
    [],
  );
  const told = requests.map((request) => JSON.stringify(request.messages.at(-1).content));
  return { code: error?.code ?? 0, stdout, stderr, requests, told };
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

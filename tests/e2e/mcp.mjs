// Real peers on both sides: the reference servers behind us, and the official SDK's client in front.
// Usage: node tests/e2e/mcp.mjs PATH_TO_TOOLSCRIPT
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";
import { stripVTControlCharacters } from "node:util";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const toolscript = path.resolve(process.argv[2]);
const bin = (name) => path.join(import.meta.dirname, "node_modules/.bin", name);
const scratch = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "toolscript-")));
const config = path.join(scratch, "config.json");
const mcpServers = {
  files: { command: bin("mcp-server-filesystem"), args: [scratch], trusted: true },
  everything: { command: bin("mcp-server-everything"), approval: "allow" },
};
fs.writeFileSync(config, JSON.stringify({ mcpServers }));

const TOKEN = "for-this-test";
const server = spawn(toolscript, ["serve", "--config", config, "--http", "0"], {
  env: { ...process.env, TOOLSCRIPT_TOKEN: TOKEN },
});
const [announcement] = await once(createInterface(server.stderr), "line");
const url = new URL(announcement.match(/listening on (\S+)/)[1]);
after(async () => {
  server.kill();
  await once(server, "exit");
  fs.rmSync(scratch, { recursive: true });
});

const authorization = { authorization: `Bearer ${TOKEN}` };
const transports = {
  stdio: () => new StdioClientTransport({ command: toolscript, args: ["serve", "--config", config] }),
  http: () => new StreamableHTTPClientTransport(url, { requestInit: { headers: authorization } }),
};

for (const [name, transport] of Object.entries(transports)) {
  test(`search, approval, edits, media and progress over ${name}`, async (t) => {
    const client = new Client({ name: "e2e", version: "1" }, { capabilities: { elicitation: {} } });
    const asked = [];
    client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
      asked.push(params.message);
      const [once, always] = params.requestedSchema.properties.decision.enum;
      return { action: "accept", content: { decision: asked.length > 1 ? always : once } };
    });
    await client.connect(transport());
    t.after(() => client.close());
    const call = (name, args, options) => client.callTool({ name, arguments: args }, undefined, options);

    const { tools } = await client.listTools();
    assert.deepEqual(
      tools.map((tool) => tool.name),
      ["exec", "tool_search", "wait"],
    );
    assert.match(tools[0].description, /Servers: everything, files\./);
    assert.ok(tools[0].description.length < 2000);
    assert.match(
      (await call("tool_search", { query: "edit a file" })).content[0].text,
      /^[^\n]*\ntools\.mcp__files__edit_file\(/,
    );

    const file = path.join(scratch, `${name}.txt`);
    const lines = (word) => Array.from({ length: 20 }, (_, n) => `${word} ${n};`).join("\n");
    fs.writeFileSync(file, lines("old"));
    const source = `
      const path = inputs.file;
      await Promise.all(Array.from({length: 20}, (_, n) =>
        tools.mcp__files__edit_file({path, edits: [{oldText: "old " + n + ";", newText: "new " + n + ";"}]})));
      (await tools.mcp__files__read_text_file(path)).output`;
    assert.equal((await call("exec", { source, inputs: { file } })).content[0].text, lines("new"));
    assert.equal(asked.length, 2);
    assert.match(asked[0], /mcp__files__edit_file[^]*old 0;/);

    const picture = await call("exec", { source: "generatedImage(await tools.mcp__everything__get_tiny_image())" });
    assert.deepEqual(
      picture.content.map((block) => block.type),
      ["text", "image"],
    );
    const progress = [];
    const slow = "await tools.mcp__everything__trigger_long_running_operation({duration: 0.6, steps: 3})";
    await call("exec", { source: slow }, { onprogress: ({ message }) => progress.push(message) });
    assert.equal(progress[0], "1 of 3");
    const environment = (await call("exec", { source: "tools.mcp__everything__get_env()" })).content[0].text;
    assert.match(environment, /PATH/);
    assert.doesNotMatch(environment, /for-this-test/);
  });
}

// The scenarios that need no tools, prompts or resources of the suite's own making.
const SCENARIOS = {
  "2025-11-25": [
    "server-initialize",
    "server-session-lifecycle",
    "ping",
    "tools-list",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
  ],
  "2026-07-28": [
    "server-stateless",
    "tools-list",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
    "caching",
    "http-header-validation",
  ],
};

// Checks within those that need the suite's own test tool, or resources, which only scripts get.
const NOT_APPLICABLE = {
  "server-stateless": ["sep-2575-server-rejects-undeclared-capability", "sep-2575-missing-capability-http-400"],
  caching: ["resources", "resources-templates"].map((kind) => `sep-2549-${kind}-list-caching-hints`),
};

test("the generic scenarios of the MCP conformance suite", async (t) => {
  // The suite sends no token, so a proxy adds ours.
  const proxy = http.createServer((request, response) => {
    const headers = { ...request.headers, ...authorization };
    if (headers.origin === `http://${headers.host}` && headers.host.startsWith("127.0.0.1:"))
      headers.origin = url.origin;
    const forwarded = http.request(url, { method: request.method, headers }, (answer) => {
      response.writeHead(answer.statusCode, answer.headers).flushHeaders();
      answer.pipe(response);
    });
    request.pipe(forwarded.on("error", () => response.destroy()));
    response.on("close", () => forwarded.destroy());
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  t.after(() => proxy.close());
  const target = `http://127.0.0.1:${proxy.address().port}/mcp`;
  for (const [version, scenarios] of Object.entries(SCENARIOS)) {
    for (const scenario of scenarios) {
      await t.test(`${scenario} at ${version}`, async () => {
        const args = ["server", "--url", target, "--scenario", scenario, "--spec-version", version];
        const [error, stdout] = await new Promise((done) =>
          execFile(bin("conformance"), args, { cwd: scratch }, (...all) => done(all)),
        );
        const failed = [...stripVTControlCharacters(stdout).matchAll(/\[(\S+) *\] FAILURE/g)].map((match) => match[1]);
        assert.match(stdout, /Passed: [1-9]/);
        assert.deepEqual(failed, NOT_APPLICABLE[scenario] ?? [], stdout);
        assert.ok(!error || failed.length, stdout);
      });
    }
  }
});

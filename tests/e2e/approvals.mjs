// The official client gets through many approvals in one script, on both protocols.
// Usage: node tests/e2e/approvals.mjs PATH_TO_TOOLSCRIPT
import assert from "node:assert/strict";
import path from "node:path";
import { test } from "node:test";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Home } from "./home.mjs";

const toolscript = path.resolve(process.argv[2]);
// The client gives up on a stateless call after 10 rounds of questions.
const LINES = Array.from({ length: 25 }, (_, n) => `line ${n + 10}`);
const PROTOCOLS = { "2025-11-25": "legacy", "2026-07-28": { pin: "2026-07-28" } };
const SCRIPTS = {
  "one after another": "for (const line of inputs.lines) await tools.mcp__log__append({line}); 'All written.'",
  "all at once": "await Promise.all(inputs.lines.map((line) => tools.mcp__log__append({line}))); 'All written.'",
};

for (const [version, mode] of Object.entries(PROTOCOLS)) {
  for (const [order, source] of Object.entries(SCRIPTS)) {
    test(`25 approvals, ${order}, at ${version}`, { timeout: 60_000 }, async (t) => {
      const home = new Home(t);
      const file = home.write("log.txt", "");
      const log = { command: process.execPath, args: [path.join(import.meta.dirname, "log-server.mjs"), file] };
      const config = home.write("servers.json", { mcpServers: { log } });
      const written = () => home.read("log.txt").split("\n").slice(0, -1);

      const options = { capabilities: { elicitation: {} }, versionNegotiation: { mode } };
      const client = new Client({ name: "e2e", version: "1" }, options);
      const asked = [];
      const writtenUnasked = [];
      client.setRequestHandler("elicitation/create", ({ params }) => {
        writtenUnasked.push(...written().filter((line) => !asked.includes(line)));
        asked.push(params.message.match(/line \d+/)[0]);
        return { action: "accept", content: { decision: "Allow once" } };
      });
      const args = ["serve", "--config", config];
      await client.connect(new StdioClientTransport({ command: toolscript, args, env: home.env }));
      t.after(() => client.close());
      assert.equal(client.getNegotiatedProtocolVersion(), version);

      const call = async (name, args) => (await client.callTool({ name, arguments: args })).content[0].text;
      let text = await call("exec", { source, inputs: { lines: LINES } });
      while (text.includes("Still running")) text = await call("wait", { run: text.match(/run: "(.+?)"/)[1] });

      assert.match(text, /All written\./);
      assert.deepEqual(asked.toSorted(), LINES);
      assert.deepEqual(written(), LINES);
      assert.deepEqual(writtenUnasked, []);
    });
  }
}

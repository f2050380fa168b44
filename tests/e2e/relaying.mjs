// The reference servers' resources, prompts, elicitation and roots, in the official client on both protocols.
// Usage: node tests/e2e/relaying.mjs PATH_TO_TOOLSCRIPT
import assert from "node:assert/strict";
import path from "node:path";
import { test } from "node:test";
import { setTimeout as delay } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Home } from "./home.mjs";

const toolscript = path.resolve(process.argv[2]);
const PROTOCOLS = { "2025-11-25": "legacy", "2026-07-28": { pin: "2026-07-28" } };

for (const [version, mode] of Object.entries(PROTOCOLS)) {
  test(`behind the gateway at ${version}`, { timeout: 60_000 }, async (t) => {
    const home = new Home(t);
    const mcpServers = { files: { command: "mcp-server-filesystem" }, all: { command: "mcp-server-everything" } };
    const args = ["serve", "--yes", "--config", home.write("servers.json", { mcpServers })];
    const capabilities = { elicitation: { form: {}, url: {} }, roots: { listChanged: true } };
    const client = new Client({ name: "e2e", version: "1" }, { capabilities, versionNegotiation: { mode } });
    const asked = [];
    let root = home.project;
    client.setRequestHandler("roots/list", async () => {
      await delay(200);
      return { roots: [{ uri: pathToFileURL(root).href }] };
    });
    client.setRequestHandler("elicitation/create", ({ params }) => {
      asked.push(params);
      return params.url ? { action: "accept" } : { action: "accept", content: { name: "Some name" } };
    });
    await client.connect(new StdioClientTransport({ command: toolscript, args, env: home.env }));
    t.after(() => client.close());
    const exec = async (source) => (await client.callTool({ name: "exec", arguments: { source } })).content[0].text;

    await t.test("the file server gets the client's root", async () => {
      home.write("project/a.txt", "rooted");
      assert.equal(await exec("(await tools.mcp__files__read_text_file({path: 'a.txt'})).output"), "rooted");
    });

    await t.test("the call after a change of roots has the new ones", { skip: mode !== "legacy" }, async () => {
      root = path.dirname(home.write("moved/a.txt", "moved"));
      await client.sendRootsListChanged();
      assert.equal(await exec("(await tools.mcp__files__read_text_file({path: 'a.txt'})).output"), "moved");
    });

    await t.test("a script lists and reads resources", async () => {
      const text = await exec(`
        const {resources, resourceTemplates} = (await tools.mcp__all__list_resources()).json();
        text((await tools.mcp__all__read_resource({uri: resources[0].uri})).output.slice(0, 1));
        for (const {uriTemplate} of resourceTemplates) {
          const {content} = await tools.mcp__all__read_resource({uri: uriTemplate.replace(/{.*}/, "7")});
          text(content[0].resource.text ?? atob(content[0].resource.blob));
        }`);
      assert.match(text, /^#\nResource 7: This is a plaintext.*\nResource 7: This is a base64 blob/);
    });

    await t.test("prompts are listed, completed and got", async () => {
      const { prompts } = await client.listPrompts();
      assert.ok(prompts.some((prompt) => prompt.name === "all__args-prompt"));
      const { messages } = await client.getPrompt({ name: "all__args-prompt", arguments: { city: "Oslo" } });
      assert.match(messages[0].content.text, /Oslo/);
      const ref = { type: "ref/prompt", name: "all__completable-prompt" };
      const { completion } = await client.complete({ ref, argument: { name: "department", value: "Eng" } });
      assert.deepEqual(completion.values, ["Engineering"]);
    });

    await t.test("a form and a page reach the user under the server's name", async () => {
      assert.match(await exec("(await tools.mcp__all__trigger_elicitation_request()).output"), /Some name/);
      assert.ok(Object.keys(asked[0].requestedSchema.properties).length > 10);
      const page = "https://example.test/pay";
      assert.match(await exec(`(await tools.mcp__all__trigger_url_elicitation({url: "${page}"})).output`), /accept/);
      assert.equal(asked[1].url, page);
      for (const { message } of asked) assert.match(message, /^The server "all" asks:\n/);
    });
  });
}

// The client for the conformance suite's authorization scenarios: it does what a person would with the command.
// Usage: node oauth-client.mjs PATH_TO_TOOLSCRIPT SERVER_URL
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";

const [toolscript, url] = process.argv.slice(2);
const { client_id: clientId, client_secret: clientSecret } = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const home = fs.mkdtempSync(path.join(os.tmpdir(), "toolscript-"));
process.on("exit", () => fs.rmSync(home, { recursive: true }));
const oauth = { clientId, clientSecret, clientMetadataUrl: "https://conformance-test.local/client-metadata.json" };
fs.writeFileSync(`${home}/servers.json`, JSON.stringify({ mcpServers: { suite: { url, oauth, prefix: "" } } }));
const options = { cwd: home, env: { HOME: home }, encoding: "utf8" };
const config = ["--config", "servers.json"];

async function logIn() {
  const login = spawn(toolscript, ["login", "suite", "--no-browser", ...config], options);
  login.stderr.pipe(process.stderr);
  createInterface(login.stdout).on("line", (line) => line.startsWith("http") && fetch(line));
  const [code] = await once(login, "close");
  if (code !== 0) process.exit(code);
}

// A person gives up after three logins.
for (let logins = 0; ; logins++) {
  const run = spawnSync(toolscript, ["run", "-e", "await tools['test-tool']({})", "--yes", ...config], options);
  const printed = run.stdout + run.stderr;
  console.error(printed);
  if (logins === 3 || !printed.includes("toolscript login suite")) process.exit(run.status);
  await logIn();
}

// A minimal MCP server on stdio, with the tools of a JSON Lines file. Every call echoes its arguments.
import fs from "node:fs";
import { createInterface } from "node:readline";

export function readLines(file) {
  const lines = fs.readFileSync(file, "utf8").trim().split("\n");
  return lines.map((line) => JSON.parse(line));
}

export function readCatalog(file) {
  return readLines(file).map(({ server, ...tool }) => ({
    ...tool,
    name: server ? `mcp__${server}__${tool.name}` : tool.name,
  }));
}

// A toolscript configuration with this server.
export function catalogConfig(file) {
  const catalog = { command: process.execPath, args: [import.meta.filename, file], prefix: "", approval: "allow" };
  return JSON.stringify({ mcpServers: { catalog }, limits: { output_chars: 1e8, response_chars: 1e8 } });
}

if (process.argv[1] === import.meta.filename) {
  const answers = {
    initialize: () => ({
      protocolVersion: "2025-06-18",
      capabilities: { tools: {} },
      serverInfo: { name: "catalog", version: "1" },
    }),
    "tools/list": () => ({ tools: readCatalog(process.argv[2]) }),
    "tools/call": (params) => ({ content: [{ type: "text", text: JSON.stringify(params.arguments) }] }),
  };
  createInterface(process.stdin).on("line", (line) => {
    const { id, method, params } = JSON.parse(line);
    if (id !== undefined)
      process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", id, result: answers[method](params) })}\n`);
  });
}

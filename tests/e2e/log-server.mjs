// An MCP server whose one tool appends a line to a file, so that a call which runs twice leaves two.
// Usage: node log-server.mjs FILE
import fs from "node:fs";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const inputSchema = { type: "object", properties: { line: { type: "string" } }, required: ["line"] };
const server = new Server({ name: "log", version: "1" }, { capabilities: { tools: {} } });
server.setRequestHandler(ListToolsRequestSchema, () => ({
  tools: [{ name: "append", description: "Append a line to the log", inputSchema }],
}));
server.setRequestHandler(CallToolRequestSchema, ({ params }) => {
  fs.appendFileSync(process.argv[2], `${params.arguments.line}\n`);
  return { content: [{ type: "text", text: "Appended." }] };
});
await server.connect(new StdioServerTransport());

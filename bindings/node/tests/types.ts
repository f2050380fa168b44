// Compiled and not run: the published types fit what users write, and refuse what is wrong.
import { generateText, streamText, tool as sdkTool, ToolLoopAgent } from "ai";
import { Runtime, tool } from "toolscript";
import { codeMode } from "toolscript/ai";
import { z } from "zod";

const inputSchema = z.object({ a: z.number() });
const apart = tool({ inputSchema, execute: ({ a }) => a.toFixed() });

await using runtime = new Runtime({
  tools: {
    apart,
    typed: { inputSchema, execute: ({ a }, { signal }) => signal.aborted || a.toFixed(), terminal: true },
    // @ts-expect-error The schema has no such member.
    mistyped: { inputSchema, execute: ({ b }) => b },
    plain: { inputSchema: { type: "object" }, execute: (args) => args.anything },
    bare: { execute: () => 1 },
  },
});
for await (const event of runtime.session({ approve: () => "later" }).events())
  if (event.kind === "output") event.text.trim();

const tools = { add: sdkTool({ inputSchema, execute: ({ a }) => a }) };
const result = await generateText(
  codeMode({ model: "m", tools, prompt: "go", toolApproval: { add: ({ a }) => (a > 1 ? "denied" : "approved") } }),
);
result.text.trim();
streamText(codeMode({ model: "m", tools, prompt: "go", onChunk: ({ chunk }) => void chunk.type }, { runtime }));
// @ts-expect-error A misspelt option is no agent's setting either.
await generateText(codeMode({ model: "m", tools, prompt: "go", toolAproval: {} }));
await new ToolLoopAgent(codeMode({ model: "m", tools, toolApproval: { add: "user-approval" } })).generate({
  prompt: "go",
});

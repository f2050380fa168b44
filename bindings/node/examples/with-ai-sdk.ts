// A script that pauses for approval in the AI SDK. Name a model to use it in place of the scripted one.
import { generateText, isStepCount, tool, type ModelMessage } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { codeMode } from "toolscript/ai";
import { z } from "zod";

const SCRIPT = `
const prices = await Promise.all(["tea", "cake"].map((item) => tools.price({ item })));
await tools.pay({ cents: prices[0] + prices[1] })`;

const tools = {
  price: tool({
    description: "The price of an item, in cents.",
    inputSchema: z.object({ item: z.enum(["tea", "cake"]) }),
    execute: ({ item }) => ({ tea: 250, cake: 300 })[item],
  }),
  pay: tool({
    description: "Pays the shop.",
    inputSchema: z.object({ cents: z.number() }),
    execute: ({ cents }) => `paid ${cents} cents`,
  }),
};

const scripted = new MockLanguageModelV4({
  async doGenerate({ prompt }) {
    const last = prompt.at(-1)?.content[0];
    const output = typeof last === "object" && last.type === "tool-result" ? last.output : undefined;
    const call = {
      type: "tool-call",
      toolCallId: "1",
      toolName: "exec",
      input: JSON.stringify({ source: SCRIPT }),
    } as const;
    return {
      content: [output?.type === "text" ? { type: "text", text: `I ${output.value}.` } : call],
      finishReason: { unified: output ? "stop" : "tool-calls", raw: undefined },
      usage: {
        inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
        outputTokens: { total: 0, text: 0, reasoning: 0 },
      },
      warnings: [],
    };
  },
});

const model = process.argv[2] ?? scripted;
const messages: ModelMessage[] = [{ role: "user", content: "Buy tea and cake." }];
for (;;) {
  const result = await generateText(
    codeMode({ model, tools, messages, toolApproval: { pay: "user-approval" }, stopWhen: isStepCount(5) }),
  );
  const questions = result.content.filter((part) => part.type === "tool-approval-request");
  if (questions.length === 0) {
    console.log(result.text);
    break;
  }
  for (const { toolCall } of questions) console.log("approving", toolCall.toolName, toolCall.input);
  const content = questions.map(
    ({ approvalId }) => ({ type: "tool-approval-response", approvalId, approved: true }) as const,
  );
  messages.push(...result.responseMessages, { role: "tool", content });
}

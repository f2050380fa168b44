// A scripted model, and a shop whose `pay` needs approval.
import assert from "node:assert/strict";
import { isStepCount, simulateReadableStream, tool } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { z } from "zod";
import { PAY } from "./shop.mjs";

const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };

/** Makes each turn's calls, where a string is a script, and then answers with the last results. */
export function scripted(...turns) {
  function reply({ prompt }) {
    assert.doesNotMatch(JSON.stringify(prompt), /toolscript-|paused/);
    const parts = prompt.flatMap(({ content }) => (Array.isArray(content) ? content : []));
    const ids = (type) => parts.filter((part) => part.type === type).map(({ toolCallId }) => toolCallId);
    assert.deepEqual(ids("tool-result").sort(), ids("tool-call").sort());
    const turn = prompt.filter(({ role }) => role === "assistant").length;
    if (turn >= turns.length) {
      const { content } = prompt.findLast(({ role }) => role === "tool");
      const text = content
        .map(({ output }) => (output.type === "content" ? output.value[0].text : output.value))
        .join("|");
      return { content: [{ type: "text", text }], finishReason: { unified: "stop" }, usage, warnings: [] };
    }
    const content = [turns[turn]].flat().map((call, index) => {
      const [[toolName, input]] = Object.entries(typeof call === "string" ? { exec: { source: call } } : call);
      return { type: "tool-call", toolCallId: `call_${turn}_${index}`, toolName, input: JSON.stringify(input) };
    });
    return { content, finishReason: { unified: "tool-calls" }, usage, warnings: [] };
  }
  const streamed = (part) =>
    part.type === "text"
      ? [
          { type: "text-start", id: "1" },
          { type: "text-delta", id: "1", delta: part.text },
          { type: "text-end", id: "1" },
        ]
      : part;
  return new MockLanguageModelV4({
    doGenerate: async (options) => reply(options),
    async doStream(options) {
      const { content, finishReason } = reply(options);
      return {
        stream: simulateReadableStream({
          chunks: [...content.flatMap(streamed), { type: "finish", finishReason, usage }],
        }),
      };
    },
  });
}

export const simple = (execute, more) => tool({ inputSchema: z.object({}), execute, ...more });
export const GO = [{ role: "user", content: "go" }];

export function shop(log, ...turns) {
  return {
    model: scripted(...(turns.length > 0 ? turns : [PAY])),
    tools: {
      price: simple(() => (log.push("price"), 550), { description: "The price in cents." }),
      pay: tool({
        inputSchema: z.object({ cents: z.number() }),
        execute: ({ cents }) => (log.push(`pay ${cents}`), "paid"),
      }),
    },
    toolApproval: { pay: "user-approval" },
    stopWhen: isStepCount(5),
    messages: GO,
  };
}

/** The messages after a JSON round trip, with an answer to each question. */
export function answered(before, result, decide = () => ({ approved: true })) {
  const content = result.asked.map(({ approvalId, toolCall }) => ({
    type: "tool-approval-response",
    approvalId,
    ...decide(toolCall),
  }));
  return JSON.parse(JSON.stringify([...before, ...result.messages, { role: "tool", content }]));
}

/** Middleware for the model of one step. */

import { simulateReadableStream, type LanguageModelMiddleware } from "ai";
import { nestedCallId, withoutOwnSteps, type PausedScript } from "./history.js";
import { isHidden, OWN_TOOLS } from "./options.js";
import type { ToolDeclaration, Step } from "./step.js";

/** Offers `exec` in place of the step's tools. One that has no `execute`, or that the step must call, stays. */
export function offerExec(step: Step): LanguageModelMiddleware {
  return {
    async transformParams({ params }) {
      const given = (params.tools ?? []).filter(({ name }) => !OWN_TOOLS.includes(name));
      const tools = given.filter(({ name }) => !isHidden(step.invocation.own, name));
      const functions = tools.filter((tool) => tool.type === "function");
      const taken = await step.offer(functions.filter(({ name }) => step.invocation.tool(name)?.execute));
      if (params.toolChoice?.type === "tool") taken.delete(params.toolChoice.toolName);
      const own = (JSON.parse(step.session.definitions()) as ToolDeclaration[]).map(
        ({ name, description, inputSchema }) => ({ type: "function", name, description, inputSchema }) as const,
      );
      return {
        ...params,
        tools: [...own, ...tools.filter(({ name }) => !taken.has(name))],
        prompt: withoutOwnSteps(params.prompt),
      };
    },
  };
}

const END = {
  finishReason: { unified: "tool-calls", raw: undefined },
  usage: {
    inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
    outputTokens: { total: 0, text: 0, reasoning: 0 },
  },
} as const;

/** Answers in place of the provider: with the calls that the SDK has yet to ask about, or else by going on. */
export function ownStep(scripts: readonly PausedScript[]): LanguageModelMiddleware {
  const unasked = scripts.flatMap(({ pause, results }) => pause.calls.filter(({ id }) => !results.has(id)));
  const calls =
    unasked.length > 0
      ? unasked.map(({ id, tool, args }) => ({ toolCallId: nestedCallId(id), toolName: tool, input: args }))
      : scripts.map(({ resumeId }) => ({ toolCallId: resumeId, toolName: "exec", input: "{}" }));
  const content = calls.map((call) => ({ type: "tool-call", ...call }) as const);
  return {
    wrapGenerate: async () => ({ content, warnings: [], ...END }),
    wrapStream: async () => {
      const chunks = [{ type: "stream-start" as const, warnings: [] }, ...content, { type: "finish" as const, ...END }];
      return { stream: simulateReadableStream({ chunks, initialDelayInMs: null, chunkDelayInMs: null }) };
    },
  };
}

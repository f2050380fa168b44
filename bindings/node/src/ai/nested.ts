/** A nested call, made as the SDK would make it. */

import { getToolTimeoutMs, type Tool, type ToolExecutionOptions, type ToolSet, type TypedToolCall } from "ai";
import {
  createRestrictedTelemetryDispatcher,
  createToolModelOutput,
  mergeAbortSignals,
  mergeCallbacks,
  parseToolCall,
  resolveToolApproval,
  validateToolContext,
} from "ai/internal";
import { NOT_APPROVED } from "../approval.js";
import { Output, ToolError, type Media } from "../call.js";
import { describe, SUSPEND } from "../driver.js";
import { hasBigInt } from "../values.js";
import { nestedCallId, type WaitingCall } from "./history.js";
import type { Invocation } from "./invocation.js";
import type { Step } from "./step.js";

type ToolCall = TypedToolCall<ToolSet>;
type Execution = ToolExecutionOptions<unknown>;

export async function parse({ options }: Invocation, call: WaitingCall, { messages }: Execution): Promise<ToolCall> {
  if (hasBigInt(call.args)) {
    throw new ToolError("an integer of over 53 bits would be rounded: pass it as a string", {
      kind: "invalid_arguments",
    });
  }
  const parsed = await parseToolCall({
    toolCall: { type: "tool-call", toolCallId: nestedCallId(call.id), toolName: call.tool, input: call.args },
    tools: options.tools,
    refineToolInput: options.experimental_refineToolInput,
    repairToolCall: undefined,
    instructions: undefined,
    messages,
  });
  if (parsed.invalid) throw new ToolError(describe(parsed.error), { kind: "invalid_arguments", cause: parsed.error });
  return parsed;
}

/** A tool may stream its results, and the last one counts. */
export async function finalOutput(tool: Tool, input: unknown, execution: Execution): Promise<unknown> {
  const result = tool.execute!(input, execution);
  if (typeof result?.[Symbol.asyncIterator] !== "function") return result;
  let last: unknown;
  for await (const output of result) last = output;
  return last;
}

/** Throws `SUSPEND` if a person has to be asked. */
export async function approveAndExecute(step: Step, toolCall: ToolCall, outer: Execution): Promise<unknown> {
  const { invocation, toolsContext, runtimeContext } = step;
  const { tools, toolApproval, timeout } = invocation.options;
  const { toolName, toolCallId, input } = toolCall;
  const tool = invocation.tool(toolName)!;
  const { messages } = outer;
  refuseUnlessActive(toolName, step.activeTools);
  const status = await resolveToolApproval({ tools, toolCall, toolApproval, messages, toolsContext, runtimeContext });
  if (status.type === "user-approval") throw SUSPEND;
  if (status.type === "denied") throw denied(status.reason);
  const given = Object.hasOwn(toolsContext, toolName) ? toolsContext[toolName] : undefined;
  const context = await validateToolContext({ toolName, context: given, contextSchema: tool.contextSchema });
  const abortSignal = mergeAbortSignals(outer.abortSignal, getToolTimeoutMs(timeout, toolName));
  const execution = { ...outer, toolCallId, context, abortSignal };
  await tool.onInputStart?.(execution);
  await tool.onInputAvailable?.({ ...execution, input });
  return observed(invocation, toolCall, execution, () => {
    abortSignal?.throwIfAborted();
    return finalOutput(tool, input, execution);
  });
}

export function refuseUnlessActive(name: string, active: readonly string[] | undefined): void {
  if (active && !active.includes(name)) throw denied("the tool is no longer active");
}

export function denied(reason: string | undefined): ToolError {
  return new ToolError(reason ?? NOT_APPROVED, { kind: "denied" });
}

/** Runs `execute` between the callbacks, and in the telemetry's context. */
async function observed(
  { options, callId }: Invocation,
  toolCall: ToolCall,
  { messages, context }: Execution,
  execute: () => Promise<unknown>,
): Promise<unknown> {
  const telemetry = options.telemetry ?? options.experimental_telemetry;
  const { includeRuntimeContext, includeToolsContext } = telemetry ?? {};
  const dispatcher = createRestrictedTelemetryDispatcher({ telemetry, includeRuntimeContext, includeToolsContext });
  const onStart = mergeCallbacks(
    options.onToolExecutionStart ?? options.experimental_onToolCallStart,
    dispatcher.onToolExecutionStart,
  );
  const onEnd = mergeCallbacks(
    options.onToolExecutionEnd ?? options.experimental_onToolCallFinish,
    dispatcher.onToolExecutionEnd,
  );
  const event = { callId, toolCall, messages, toolContext: context };
  await onStart(event as never);
  const began = performance.now();
  const end = (result: object) =>
    onEnd({ ...event, toolOutput: { ...toolCall, ...result }, toolExecutionMs: performance.now() - began } as never);
  try {
    const output = await (dispatcher.executeTool?.({ ...event, toolCallId: toolCall.toolCallId, execute } as never) ??
      execute());
    await end({ type: "tool-result", output });
    return output;
  } catch (error) {
    await end({ type: "tool-error", error });
    throw error;
  }
}

/** What the script gets. `toModelOutput` may withhold part of a result from the model, and so from its scripts too. */
export async function forScript(tool: Tool, toolCallId: string, input: unknown, output: unknown): Promise<unknown> {
  if (!tool.toModelOutput) return output;
  const shown = await createToolModelOutput({ toolCallId, input, output, tool, errorMode: "none" });
  switch (shown.type) {
    case "text":
    case "json":
      return shown.value;
    case "error-text":
      throw new ToolError(shown.value);
    case "error-json":
      throw new ToolError(JSON.stringify(shown.value), { data: shown.value });
    case "execution-denied":
      throw denied(shown.reason);
    case "content": {
      const others = shown.value.filter((part) => !mediaOf(part));
      const value = others.every((part) => part.type === "text") ? others.map((part) => part.text).join("\n") : others;
      return new Output(value, { media: shown.value.flatMap((part) => mediaOf(part) ?? []) });
    }
  }
}

function mediaOf(part: { type: string; mediaType?: string; data?: unknown }): Media | undefined {
  const tagged = part.data as { type?: string; data?: unknown } | undefined;
  const data = tagged?.type === "data" ? tagged.data : part.data;
  if (!part.mediaType || !/^(image|audio)\//.test(part.mediaType)) return undefined;
  const mimeType = part.mediaType;
  if (typeof data === "string") return { mimeType, data: Buffer.from(data, "base64") };
  if (data instanceof Uint8Array || data instanceof ArrayBuffer) return { mimeType, data: new Uint8Array(data) };
  return undefined;
}

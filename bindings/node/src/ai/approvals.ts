/** The nested calls that the SDK asks about, and then makes. */

import { isDeepStrictEqual } from "node:util";
import type { ToolApprovalConfiguration, ToolExecutionOptions, ToolSet } from "ai";
import { mergeAbortSignals, resolveToolApproval } from "ai/internal";
import { isNestedCall, nestedCallId, pausedScripts } from "./history.js";
import type { Invocation } from "./invocation.js";
import { denied, finalOutput, parse, refuseUnlessActive } from "./nested.js";
import { OWN_TOOLS, type SdkOptions } from "./options.js";
import type { Step } from "./step.js";

/**
 * The `toolApproval` that the SDK is given. `exec` itself needs no approval. A call that has paused a script always goes
 * to a person unless it is denied, even if the user's `toolApproval` would allow it now.
 */
export function approvalForOwnSteps(
  { toolApproval }: SdkOptions,
  wrapped: ToolSet,
): ToolApprovalConfiguration<ToolSet, Record<string, unknown>> {
  return async (request) => {
    const { toolName, toolCallId } = request.toolCall;
    if (OWN_TOOLS.includes(toolName)) {
      const step = (request.toolsContext as Record<string, Step | undefined>)[toolName];
      const isUnchanged = (name: string) => request.tools?.[name]?.needsApproval === wrapped[name]?.needsApproval;
      if (step) step.isGuarded = step.nested.every(isUnchanged);
      return "not-applicable";
    }
    const status = await resolveToolApproval({ ...request, toolApproval });
    if (!isNestedCall(toolCallId)) return status;
    if (status.type === "denied" || status.type === "user-approval") return status;
    return "user-approval";
  };
}

/** Makes an approved call, and keeps the result for its script. The copy in the messages could be forged. */
export async function executeApproved(
  name: string,
  input: unknown,
  call: ToolExecutionOptions<unknown>,
  invocation: Invocation,
): Promise<unknown> {
  const waiting = pausedScripts(call.messages, invocation.cipher)
    .flatMap(({ pause }) => pause.calls)
    .find(({ id, tool }) => nestedCallId(id) === call.toolCallId && tool === name);
  if (!waiting) throw new Error("no paused script waits for this call");
  try {
    refuseUnlessActive(name, invocation.options.activeTools);
    const toolCall = await parse(invocation, waiting, call);
    if (!isSameJson(toolCall.input, input)) throw denied("its arguments were changed in the messages");
    const abortSignal = mergeAbortSignals(call.abortSignal, invocation.own.traits?.[name]?.timeoutMs);
    const output = await finalOutput(invocation.tool(name)!, toolCall.input, { ...call, abortSignal });
    invocation.approved.set(waiting.id, { status: "fulfilled", value: { toolCall, output } });
    return output;
  } catch (reason) {
    invocation.approved.set(waiting.id, { status: "rejected", reason });
    throw reason;
  }
}

/** Key order does not count, since a store such as Postgres's `jsonb` changes it. */
function isSameJson(first: unknown, second: unknown): boolean {
  return isDeepStrictEqual(JSON.parse(JSON.stringify([first])), JSON.parse(JSON.stringify([second])));
}

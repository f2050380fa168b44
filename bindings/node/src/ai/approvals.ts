/** The nested calls that the SDK asks about, and then makes. */

import type { ToolApprovalConfiguration, ToolExecutionOptions, ToolSet } from "ai";
import { resolveToolApproval } from "ai/internal";
import { isNestedCall, nestedCallId, pausedScripts } from "./history.js";
import type { Invocation } from "./invocation.js";
import { finalOutput, parse } from "./nested.js";
import { OWN_TOOLS, type SdkOptions } from "./options.js";

/** Nobody is asked about `exec` itself. A call that has paused a script is not made unasked, whatever is said of it now. */
export function approvalForOwnSteps({
  tools,
  toolApproval,
}: SdkOptions): ToolApprovalConfiguration<ToolSet, Record<string, unknown>> {
  return async (request) => {
    if (OWN_TOOLS.includes(request.toolCall.toolName)) return "not-applicable";
    const status = await resolveToolApproval({ ...request, tools, toolApproval });
    const isWaiting = isNestedCall(request.toolCall.toolCallId);
    return isWaiting && status.type !== "denied" && status.type !== "user-approval" ? "user-approval" : status;
  };
}

/** The arguments are the sealed ones, and the script gets the result from here: it takes neither from the messages. */
export async function executeApproved(
  name: string,
  call: ToolExecutionOptions<unknown>,
  invocation: Invocation,
): Promise<unknown> {
  const waiting = pausedScripts(call.messages, invocation.seal)
    .flatMap(({ pause }) => pause.calls)
    .find(({ id, tool }) => nestedCallId(id) === call.toolCallId && tool === name);
  if (!waiting) throw new Error("no paused script waits for this call");
  try {
    const { input } = await parse(invocation, waiting, call);
    const output = await finalOutput(invocation.tool(name)!, input, call);
    invocation.approved.set(waiting.id, { status: "fulfilled", value: { input, output } });
    return output;
  } catch (reason) {
    invocation.approved.set(waiting.id, { status: "rejected", reason });
    throw reason;
  }
}

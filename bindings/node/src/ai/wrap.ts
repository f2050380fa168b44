/** The SDK's options, with ours in place of those that concern tools. */

import {
  dynamicTool,
  isStepCount,
  jsonSchema,
  wrapLanguageModel,
  type ModelMessage,
  type PrepareStepFunction,
  type Tool,
  type ToolSet,
} from "ai";
import { resolveLanguageModel } from "ai/internal";
import { approvalForOwnSteps, executeApproved } from "./approvals.js";
import { isNestedCall, pausedScripts, toModelOutput, withoutOwnSteps, type ScriptOutput } from "./history.js";
import { Invocations } from "./invocation.js";
import { offerExec, ownStep } from "./model.js";
import { isHidden, OWN_TOOLS, type CodeModeOptions, type SdkOptions } from "./options.js";
import { runScript } from "./script.js";
import { Step } from "./step.js";
import { realSteps, stopCondition } from "./stopping.js";

const LONGEST_TIMER_MS = 2 ** 31 - 1;

export function wrap(options: SdkOptions, own: CodeModeOptions): Record<string, unknown> {
  for (const name of OWN_TOOLS) {
    if (Object.hasOwn(options.tools ?? {}, name))
      throw new TypeError(`there is a tool named "${name}", and codeMode has one too: rename it`);
    if (Object.hasOwn(options.toolApproval ?? {}, name))
      throw new TypeError(`toolApproval names "${name}": name the tools that scripts call`);
  }
  const invocations = new Invocations(options, own);
  const tools = Object.fromEntries([
    ...Object.entries(options.tools ?? {}).map(([name, tool]) => [name, atTopLevel(name, tool, invocations)]),
    ...OWN_TOOLS.map((name) => [name, ownTool(name)]),
  ]);
  const { messages, prompt, timeout } = options;
  return {
    ...options,
    // Invocations are told apart by the identity of this array, so each gets a copy.
    ...(messages && { messages: [...messages] }),
    ...(Array.isArray(prompt) && { prompt: [...prompt] }),
    ...(timeout !== undefined && { timeout: exemptingExec(timeout) }),
    tools,
    toolApproval: approvalForOwnSteps(options, tools),
    prepareStep: prepareStep(invocations),
    stopWhen: stopCondition([options.stopWhen ?? isStepCount(1)].flat(), own),
    onStart: (event: { callId: string; messages: ModelMessage[] }) => {
      invocations.begin(event.messages, event.callId);
      return (options.onStart ?? options.experimental_onStart)?.(event as never);
    },
  };
}

/** `toolMs` applies to each nested call, so it must not also bound the script that makes them. */
function exemptingExec(timeout: SdkOptions["timeout"]): unknown {
  if (typeof timeout !== "object" || !timeout.toolMs) return timeout;
  return { ...timeout, tools: { execMs: LONGEST_TIMER_MS, ...timeout.tools } };
}

/** The model is given the real definition later, when it is known which tools the step has. */
function ownTool(name: string): Tool {
  return dynamicTool({
    inputSchema: jsonSchema({ type: "object" }),
    execute: (input, call) => runScript(name, input, call, call.context as unknown as Step),
    toModelOutput: ({ output }) => toModelOutput(output as ScriptOutput),
  });
}

/** The SDK itself makes the model's own calls, and the nested ones that a person has approved. */
function atTopLevel(name: string, tool: Tool, invocations: Invocations): Tool {
  if (isHidden(invocations.own, name)) {
    const refuse = () => {
      throw new Error(`there is no tool named "${name}"`);
    };
    return { ...tool, execute: refuse } as Tool;
  }
  const { execute } = tool;
  if (!execute) return tool;
  const routed: typeof execute = (input, call) => {
    if (!isNestedCall(call.toolCallId)) return execute.call(tool, input, call);
    return executeApproved(name, input, call, invocations.of(call.messages));
  };
  return { ...tool, execute: routed } as Tool;
}

function prepareStep(invocations: Invocations): PrepareStepFunction<ToolSet> {
  return async (state) => {
    const invocation = invocations.of(state.initialMessages);
    const { options } = invocation;
    // A message that steers the running loop does not abandon its script.
    const unsteered = state.messages.filter(
      (message) => message.role !== "user" || state.initialMessages.includes(message),
    );
    const paused = pausedScripts(unsteered, invocation.cipher);
    const steps = realSteps(state.steps);
    const chosen = await options.prepareStep?.({
      ...state,
      messages: withoutOwnSteps(state.messages),
      steps,
      stepNumber: steps.length,
    });
    const active = chosen?.activeTools ?? options.activeTools;
    const step = new Step(
      invocation,
      paused,
      active,
      chosen?.toolsContext ?? state.toolsContext,
      chosen?.runtimeContext ?? state.runtimeContext,
    );
    // A paused script is restored with the tools that it began with. Its calls of one that is not active now are denied.
    const offered = paused.length > 0 ? paused.flatMap(({ pause }) => pause.tools) : active;
    const middleware = [offerExec(step), ...(paused.length > 0 ? [ownStep(paused)] : [])];
    // Not enumerable, so that it is in no result and no trace.
    const ownContexts = Object.fromEntries(OWN_TOOLS.map((name) => [name, { value: step }]));
    return {
      ...(paused.length > 0 ? { toolChoice: "auto", runtimeContext: step.runtimeContext } : chosen),
      model: wrapLanguageModel({ model: resolveLanguageModel(chosen?.model ?? state.model), middleware }),
      activeTools: offered && [...new Set([...OWN_TOOLS, ...offered])],
      toolsContext: Object.defineProperties({ ...step.toolsContext }, ownContexts),
    };
  };
}

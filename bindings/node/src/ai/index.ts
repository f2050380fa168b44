/** Code Mode for the AI SDK: `generateText(codeMode({ model, tools, prompt }))`, and the same for `streamText`. */

import {
  dynamicTool,
  isStepCount,
  jsonSchema,
  wrapLanguageModel,
  type LanguageModel,
  type ModelMessage,
  type OutputInterface,
  type PrepareStepFunction,
  type streamText,
  type generateText,
  type Tool,
  type ToolSet,
} from "ai";
import { resolveLanguageModel } from "ai/internal";
import { refuseUnknown } from "../values.js";
import { approvalForOwnSteps, executeApproved } from "./approvals.js";
import { isNestedCall, pausedScripts, toModelOutput, type ScriptOutput } from "./history.js";
import { Invocations, type Invocation } from "./invocation.js";
import { offerExec, ownStep } from "./model.js";
import { OWN_TOOLS, type CodeModeOptions, type SdkOptions, type Step } from "./options.js";
import { runScript } from "./script.js";
import { Seal } from "./seal.js";
import { realSteps, stopCondition } from "./stopping.js";

export type { CodeModeOptions, ScriptOutput };

type Context = Record<string, unknown>;
type Options<T extends ToolSet, C extends Context, O extends OutputInterface> = Parameters<
  typeof generateText<T, C, O>
>[0] &
  Parameters<typeof streamText<T, C, O>>[0];

/**
 * Moves the tools in the SDK's options behind `exec`. Each nested call passes the SDK's approval, context and callbacks
 * under its own name. A script that waits for approval goes on from the messages.
 */
export function codeMode<
  T extends ToolSet,
  C extends Context = Context,
  O extends OutputInterface = OutputInterface<string, string, never>,
>(options: Options<T, C, O>, own?: CodeModeOptions): Options<T, C, O>;
/** For the settings of an agent, which have no prompt yet. */
export function codeMode<Settings extends { model: LanguageModel; tools?: ToolSet }>(
  settings: Settings,
  own?: CodeModeOptions,
): Settings;
export function codeMode(given: object, own: CodeModeOptions = {}): object {
  const options = given as SdkOptions;
  refuseUnknown(own, ["traits", "deferred", "runtime", "conversation", "secret", "onReport"], "codeMode");
  for (const name of OWN_TOOLS) {
    if (Object.hasOwn(options.tools ?? {}, name))
      throw new TypeError(`there is a tool named "${name}", and codeMode has one too: rename it`);
    if (Object.hasOwn(options.toolApproval ?? {}, name))
      throw new TypeError(`toolApproval names "${name}": name the tools that scripts call`);
  }
  const invocations = new Invocations(options, own, new Seal(own.secret ?? options.experimental_toolApprovalSecret));
  const tools = Object.entries(options.tools ?? {}).map(([name, tool]) => [name, resumable(name, tool, invocations)]);
  return {
    ...options,
    tools: Object.fromEntries([...tools, ...OWN_TOOLS.map((name) => [name, ownTool(name)])]),
    toolApproval: approvalForOwnSteps(options),
    prepareStep: prepareStep(invocations),
    stopWhen: stopCondition([options.stopWhen ?? isStepCount(1)].flat()),
    onStart: (event: { callId: string; messages: ModelMessage[] }) => {
      invocations.of(event.messages).callId = event.callId;
      return (options.onStart ?? options.experimental_onStart)?.(event as never);
    },
  };
}

/** The model is given the real definition later, when it is known which tools the step has. */
function ownTool(name: string): Tool {
  return dynamicTool({
    inputSchema: jsonSchema({ type: "object" }),
    execute: (input, call) => runScript(name, input, call, call.context as unknown as Step),
    toModelOutput: ({ output }) => toModelOutput(output as ScriptOutput),
  });
}

/** The SDK itself makes a nested call that a person has approved. */
function resumable(name: string, tool: Tool, invocations: Invocations): Tool {
  const { execute } = tool;
  if (!execute) return tool;
  const routed: typeof execute = (input, call) =>
    isNestedCall(call.toolCallId)
      ? executeApproved(name, call, invocations.of(call.messages))
      : execute.call(tool, input, call);
  return { ...tool, execute: routed } as Tool;
}

function prepareStep(invocations: Invocations): PrepareStepFunction<ToolSet> {
  return async (state) => {
    const invocation: Invocation = invocations.of(state.initialMessages);
    const { options } = invocation;
    const paused = pausedScripts(state.messages, invocation.seal);
    const steps = realSteps(state.steps);
    const chosen =
      paused.length > 0
        ? { toolChoice: "auto" as const }
        : await options.prepareStep?.({ ...state, steps, stepNumber: steps.length });
    const step: Step = {
      invocation,
      paused,
      toolsContext: chosen?.toolsContext ?? state.toolsContext,
      runtimeContext: chosen?.runtimeContext ?? state.runtimeContext,
    };
    // A paused script keeps the tools that it began with, unless the options have since withdrawn one.
    const kept = paused
      .flatMap(({ pause }) => pause.tools)
      .filter((name) => options.activeTools?.includes(name) ?? true);
    const active = paused.length > 0 ? kept : (chosen?.activeTools ?? options.activeTools);
    const model = resolveLanguageModel(chosen?.model ?? state.model);
    // Not enumerable, so that it is in no result and no trace.
    const ownContexts = Object.fromEntries(OWN_TOOLS.map((name) => [name, { value: step }]));
    return {
      ...chosen,
      model: wrapLanguageModel({
        model,
        middleware: [offerExec(step), ...(paused.length > 0 ? [ownStep(paused)] : [])],
      }),
      activeTools: active && [...new Set([...OWN_TOOLS, ...active])],
      toolsContext: Object.defineProperties({ ...step.toolsContext }, ownContexts),
    };
  };
}

/** Code Mode for the AI SDK: `generateText(codeMode({ model, tools, prompt }))`, and the same for `streamText`. */

import {
  isStepCount,
  type generateText,
  type OutputInterface,
  type streamText,
  type ToolLoopAgentSettings,
  type ToolSet,
} from "ai";
import { refuseUnknown } from "../values.js";
import type { ScriptOutput } from "./history.js";
import type { CodeModeOptions, SdkOptions } from "./options.js";
import { wrap } from "./wrap.js";

export type { CodeModeOptions, ScriptOutput };

/** As `ToolLoopAgent` has it. */
const AGENT_STEPS = 20;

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
export function codeMode<
  Call = never,
  T extends ToolSet = {},
  C extends Context = Context,
  O extends OutputInterface = never,
>(settings: ToolLoopAgentSettings<Call, T, C, O>, own?: CodeModeOptions): ToolLoopAgentSettings<Call, T, C, O>;
export function codeMode(given: object, own: CodeModeOptions = {}): object {
  refuseUnknown(own, ["traits", "deferred", "runtime", "conversation", "secret", "onReport"], "codeMode");
  const settings = given as SdkOptions & { prepareCall?: (call: object) => unknown };
  const stray = Object.keys(own.traits ?? {}).find((name) => !Object.hasOwn(settings.tools ?? {}, name));
  if (stray && !settings.prepareCall) throw new TypeError(`codeMode: traits names "${stray}", which is not a tool`);
  const wrapped: Context = wrap(settings, own);
  if (wrapped.prompt !== undefined || wrapped.messages !== undefined) return wrapped;

  // An agent's `prepareCall` may change anything, so it is given the settings as they were, and its result is wrapped.
  const prepareCall = async (call: Context) => {
    const before: Context = { ...settings, stopWhen: settings.stopWhen ?? isStepCount(AGENT_STEPS) };
    const plain = Object.fromEntries(
      Object.entries(call).map(([key, value]) => [key, value === wrapped[key] ? before[key] : value]),
    );
    const { onToolExecutionStart, onToolExecutionEnd } = settings;
    const prepared = (await settings.prepareCall?.(plain)) ?? plain;
    return wrap({ ...prepared, onToolExecutionStart, onToolExecutionEnd } as SdkOptions, own);
  };
  return { ...wrapped, prepareCall };
}

/** When the SDK's loop ends. */

import type { StepResult, StopCondition, ToolSet, TypedToolCall } from "ai";
import { isOwnCall, type ScriptOutput } from "./history.js";
import type { CodeModeOptions } from "./options.js";

type SdkStep = StepResult<ToolSet>;

/** The calls that each result's script made. */
export const nestedCalls = new WeakMap<ScriptOutput, TypedToolCall<ToolSet>[]>();

const isOwnStep = (step: SdkStep): boolean => step.toolCalls.some(({ toolCallId }) => isOwnCall(toolCallId));

function scriptOutputs(step: SdkStep): ScriptOutput[] {
  return step.toolResults.filter(({ toolName }) => toolName === "exec").map(({ output }) => output as ScriptOutput);
}

/** The steps that the model made, without ours. */
export function realSteps(steps: readonly SdkStep[]): SdkStep[] {
  return steps.filter((step) => !isOwnStep(step));
}

/** So that `hasToolCall` finds a call that a script made. */
function withNestedCalls(step: SdkStep): SdkStep {
  const calls = scriptOutputs(step).flatMap((output) => nestedCalls.get(output) ?? []);
  return Object.create(step, { toolCalls: { value: [...step.toolCalls, ...calls] } });
}

export function stopCondition(
  conditions: readonly StopCondition<ToolSet>[],
  { traits }: CodeModeOptions,
): StopCondition<ToolSet> {
  const met = (steps: SdkStep[]) => Promise.all(conditions.map((condition) => condition({ steps })));
  return async ({ steps }) => {
    const last = steps.at(-1)!;
    const outputs = scriptOutputs(last);
    if (outputs.some((output) => output.terminal)) return true;
    if (last.toolResults.some(({ toolName }) => traits?.[toolName]?.terminal)) return true;
    if (outputs.some((output) => output.paused)) return false;
    const real = realSteps(steps).map(withNestedCalls);
    if (!isOwnStep(last)) return (await met(real)).some(Boolean);
    // A step of ours does not count, so only a condition that its script's calls have met ends the loop.
    const [withCalls, without] = await Promise.all([met([...real, withNestedCalls(last)]), met([...real, last])]);
    return withCalls.some((isMet, index) => isMet && !without[index]);
  };
}

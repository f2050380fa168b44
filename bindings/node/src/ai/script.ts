/** A call of `exec` or `tool_search`, from its start or from its pause. */

import type { ToolExecutionOptions, ToolSet, TypedToolCall } from "ai";
import { ToolError, type Call } from "../call.js";
import { describe, drive, enclosingCall, SUSPEND, type Suspension } from "../driver.js";
import { Report } from "../report.js";
import { encode } from "../values.js";
import { isOwnCall, type Pause, type PausedScript, type ScriptOutput, type WaitingCall } from "./history.js";
import { approveAndExecute, denied, forScript, parse } from "./nested.js";
import type { Step } from "./step.js";
import type { CompletedCall } from "./invocation.js";
import { nestedCalls } from "./stopping.js";

export function runScript(
  name: string,
  input: unknown,
  execution: ToolExecutionOptions<unknown>,
  step: Step,
): Promise<ScriptOutput> {
  const paused = step.paused.find(({ resumeId }) => resumeId === execution.toolCallId);
  if (!paused && isOwnCall(execution.toolCallId)) throw new Error("no paused script has this id");
  if (!step.isGuarded) {
    throw new Error("no script runs, since toolApproval or a tool was changed after codeMode: apply codeMode last");
  }
  return new Script(step, execution, paused).run(name, input);
}

/** Concatenates JSON arrays as text, since parsing them could change a number. */
function joinJournals(...journals: string[]): string {
  const entries = journals.filter((journal) => journal !== "[]").map((journal) => journal.slice(1, -1));
  return `[${entries.join(",")}]`;
}

class Script {
  readonly #waiting = new Map<string, WaitingCall>();
  readonly #made: TypedToolCall<ToolSet>[] = [];
  #last: ScriptOutput["terminal"];

  constructor(
    readonly step: Step,
    readonly execution: ToolExecutionOptions<unknown>,
    readonly paused: PausedScript | undefined,
  ) {}

  async run(name: string, input: unknown): Promise<ScriptOutput> {
    const { session, invocation, scripts } = this.step;
    const { toolCallId, abortSignal: signal } = this.execution;
    const pause = this.paused?.pause;
    if (pause) invocation.conversation.adoptStore(pause);
    const run = pause
      ? session.restore(pause.journal, ...enclosingCall())
      : session.call(name, encode(input, "args"), toolCallId, ...enclosingCall());
    const handler = (call: Call) => this.#handle(call);
    const driving = drive(run, { handler, hooks: [], signal, outstanding: pause && run.outstanding() });
    scripts.push(driving);
    const outcome = await driving;
    const output = outcome instanceof Report ? await this.#finish(outcome) : await this.#suspend(outcome);
    nestedCalls.set(output, this.#made);
    return output;
  }

  async #finish(report: Report): Promise<ScriptOutput> {
    try {
      await this.step.invocation.own.onReport?.(report);
    } catch (error) {
      process.emitWarning(`onReport failed: ${describe(error)}`, "ToolscriptWarning");
    }
    const media = report.media.map(({ mimeType, data }) => ({
      mediaType: mimeType,
      data: Buffer.from(data).toString("base64"),
    }));
    return {
      text: report.text,
      ...(report.isError && { isError: true }),
      ...(media.length > 0 && { media }),
      ...(report.terminatesTurn && { terminal: this.#last }),
    };
  }

  async #suspend({ entries, calls: ids }: Suspension): Promise<ScriptOutput> {
    // The step's other scripts may yet write to the store.
    await Promise.allSettled(this.step.scripts);
    const { cipher, conversation } = this.step.invocation;
    const calls = ids.map((id) => this.#waiting.get(id)!);
    const pause: Pause = {
      journal: joinJournals(this.paused?.pause.journal ?? "[]", entries),
      store: conversation.store,
      instance: conversation.instance,
      tools: this.paused?.pause.tools ?? this.step.nested,
      calls,
    };
    const names = [...new Set(calls.map(({ tool }) => tool))].join(", ");
    // The model reads this only if the conversation moves on without the script.
    const text = `The script stopped for approval of ${names}, and did not go on. The calls before that were made.`;
    return { text, paused: cipher.encrypt(pause, this.execution.toolCallId) };
  }

  async #handle(call: Call): Promise<unknown> {
    const hasWaited = this.paused?.pause.calls.some(({ id }) => id === call.id);
    const { toolCall, output } = hasWaited ? this.#answered(call) : await this.#make(call);
    this.#made.push(toolCall);
    this.#last = { toolName: call.tool, output };
    return forScript(this.step.invocation.tool(call.tool)!, toolCall.toolCallId, toolCall.input, output);
  }

  async #make({ id, tool, args, signal }: Call): Promise<CompletedCall> {
    const described = { id, tool, args: encode(args, "args") };
    const toolCall = await parse(this.step.invocation, described, this.execution);
    try {
      const output = await approveAndExecute(this.step, toolCall, { ...this.execution, abortSignal: signal });
      return { toolCall, output };
    } catch (error) {
      if (error === SUSPEND) this.#waiting.set(id, described);
      throw error;
    }
  }

  /** For a call that the script has waited for, which is never made here. */
  #answered({ id }: Call): CompletedCall {
    const { approved } = this.step.invocation;
    const outcome = approved.get(id);
    approved.delete(id);
    if (outcome?.status === "fulfilled") return outcome.value;
    if (outcome) throw outcome.reason;
    const result = this.paused!.results.get(id);
    if (result?.type === "execution-denied") throw denied(result.reason);
    throw new ToolError("its result is only in the messages, where it cannot be trusted", { outcomeUnknown: true });
  }
}

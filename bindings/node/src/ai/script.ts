/** A call of `exec` or `tool_search`, from its start or from its pause. */

import type { ToolExecutionOptions, ToolSet, TypedToolCall } from "ai";
import { ToolError, type Call } from "../call.js";
import { drive, enclosingCall, SUSPEND, type PutAway } from "../driver.js";
import { Report } from "../report.js";
import { encode } from "../values.js";
import { isOwnCall, nestedCallId, type Pause, type PausedScript, type ScriptOutput } from "./history.js";
import { approveAndExecute, denied, forScript, parse } from "./nested.js";
import type { Step } from "./options.js";
import { nestedCalls } from "./stopping.js";

export function runScript(
  name: string,
  input: unknown,
  execution: ToolExecutionOptions<unknown>,
  step: Step,
): Promise<ScriptOutput> {
  const paused = step.paused.find(({ resumeId }) => resumeId === execution.toolCallId);
  if (!paused && isOwnCall(execution.toolCallId)) throw new Error("no paused script has this id");
  return new Script(step, execution, paused).run(name, input);
}

class Script {
  readonly #waiting = new Map<string, Pause["calls"][number]>();
  readonly #made: TypedToolCall<ToolSet>[] = [];
  #last: ScriptOutput["terminal"];

  constructor(
    readonly step: Step,
    readonly execution: ToolExecutionOptions<unknown>,
    readonly paused: PausedScript | undefined,
  ) {}

  async run(name: string, input: unknown): Promise<ScriptOutput> {
    const { session } = this.step.invocation;
    const { toolCallId, abortSignal: signal } = this.execution;
    const pause = this.paused?.pause;
    // In a later invocation the session may be new too.
    if (pause && session.exportStore() === "{}") session.importStore(pause.store);
    const run = pause
      ? session.restore(pause.journal, ...enclosingCall())
      : session.call(name, encode(input, "args"), toolCallId, ...enclosingCall());
    const handler = (call: Call) => this.#handle(call);
    const outcome = await drive(run, { handler, hooks: [], signal, outstanding: pause && run.outstanding() });
    const output = outcome instanceof Report ? this.#finish(outcome) : this.#putAway(outcome, session.exportStore());
    nestedCalls.set(output, this.#made);
    return output;
  }

  #finish(report: Report): ScriptOutput {
    this.step.invocation.own.onReport?.(report);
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

  #putAway({ entries, calls: ids }: PutAway, store: string): ScriptOutput {
    const { seal, nested } = this.step.invocation;
    const items = [this.paused?.pause.journal ?? "[]", entries].map((array) => array.slice(1, -1)).filter(Boolean);
    const calls = ids.map((id) => this.#waiting.get(id)!);
    const pause: Pause = { journal: `[${items.join()}]`, store, tools: this.paused?.pause.tools ?? nested, calls };
    const names = [...new Set(calls.map(({ tool }) => tool))].join(", ");
    // The model reads this only if the conversation moves on without the script.
    const text = `The script stopped for approval of ${names}, and did not go on. The calls before that were made.`;
    return { text, paused: seal.close(pause, this.execution.toolCallId) };
  }

  async #handle(call: Call): Promise<unknown> {
    const { input, output } = this.paused?.pause.calls.some(({ id }) => id === call.id)
      ? this.#answered(call)
      : await this.#make(call);
    this.#last = { toolName: call.tool, output };
    return forScript(this.step.invocation.tool(call.tool)!, nestedCallId(call.id), input, output);
  }

  async #make({ id, tool, args, signal }: Call): Promise<{ input: unknown; output: unknown }> {
    const described = { id, tool, args: encode(args, "args") };
    const toolCall = await parse(this.step.invocation, described, this.execution);
    try {
      const output = await approveAndExecute(this.step, toolCall, { ...this.execution, abortSignal: signal });
      this.#made.push(toolCall);
      return { input: toolCall.input, output };
    } catch (error) {
      if (error === SUSPEND) this.#waiting.set(id, described);
      throw error;
    }
  }

  /** For a call that the script has waited for, which is never made here. */
  #answered({ id }: Call): { input: unknown; output: unknown } {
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

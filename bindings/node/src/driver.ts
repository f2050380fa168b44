/** Steps one run on the caller's event loop, and starts each of its calls in the caller's async context. */

import { AsyncLocalStorage, AsyncResource } from "node:async_hooks";
import { inspect, types } from "node:util";
import { encodeApproval, type Approval } from "./approval.js";
import { Output, ToolError, type Call } from "./call.js";
import { listen } from "./wakeup.js";
import type { Run, EnclosingCall } from "./native.js";
import { Report } from "./report.js";
import type { Handler } from "./tool.js";
import { isTimeSliceOver, nextIteration } from "./time-slice.js";
import { decode, encode } from "./values.js";

/** Thrown by a handler: the call has not been made, and the run is suspended once it can go no further. */
export const SUSPEND = Symbol("suspend");

/** A run that waits only for calls that were suspended. */
export interface Suspension {
  /** The journal's new entries. */
  entries: string;
  calls: string[];
}

type CallMembers = [
  id: string,
  tool: string,
  args: unknown,
  runId: string,
  parentId: string | null,
  needsApproval: boolean,
  readOnly: boolean,
];

const idOf = ([id]: CallMembers): string => id;

type RunStep =
  | [kind: "call", call: CallMembers]
  | [kind: "question", call: CallMembers, hook: number]
  | [kind: "unasked" | "cancel", id: string]
  | [kind: "timer" | "idle"]
  | [kind: "done", report: string, checkpoint: string | null];

class LiveCall implements Call {
  readonly id: string;
  readonly tool: string;
  readonly args: unknown;
  readonly runId: string;
  readonly parentId: string | null;
  readonly needsApproval: boolean;
  readonly readOnly: boolean;
  /** Until the call has ended. */
  #run: Run | undefined;
  #controller: AbortController | undefined;

  constructor(run: Run, members: CallMembers) {
    [this.id, this.tool, this.args, this.runId, this.parentId, this.needsApproval, this.readOnly] = members;
    this.#run = run;
  }

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  get progress(): (message: string) => void {
    return (message) => this.#run?.progress(this.id, String(message));
  }

  get within(): EnclosingCall {
    return this.#run ? [this.#run, this.id] : [];
  }

  abort(): void {
    (this.#controller ??= new AbortController()).abort();
  }

  end(): void {
    this.#run = undefined;
  }
}

const current = new AsyncLocalStorage<LiveCall>();

/**
 * The call whose tool is running now, if any. A run that a tool starts is ordered inside that call. For example, a
 * sub-agent's script that a barrier tool starts must not wait for that barrier to end.
 */
export function enclosingCall(): EnclosingCall {
  return current.getStore()?.within ?? [];
}

export interface DriveOptions {
  handler: Handler;
  hooks: readonly Handler[];
  signal: AbortSignal | undefined;
  /** The calls of a restored run, which start once its script has caught up. */
  outstanding?: string[];
}

export function drive(run: Run, options: DriveOptions): Promise<Report | Suspension> {
  return new Promise((resolve, reject) => new Driver(run, options, resolve, reject).start());
}

class Driver {
  readonly #context = new AsyncResource("toolscript.run");
  readonly #live = new Set<LiveCall>();
  readonly #suspended = new Set<string>();
  readonly #exceptions = new Map<string, unknown>();
  #outstanding: RunStep[];
  #stopListening: (() => void) | undefined;
  #hasCaughtUp = false;
  #isIdle = false;
  #isStepping = false;
  #isOver = false;

  constructor(
    readonly run: Run,
    readonly options: DriveOptions,
    readonly resolve: (result: Report | Suspension) => void,
    readonly reject: (error: unknown) => void,
  ) {
    this.#outstanding = (options.outstanding ?? []).map(decode<RunStep>).toReversed();
  }

  start(): void {
    this.options.signal?.addEventListener("abort", this.#cancel);
    if (this.options.signal?.aborted) this.#cancel();
    else this.#step();
  }

  readonly #cancel = (): void => {
    this.run.cancel();
    this.#step();
  };

  readonly #step = (): void => {
    if (this.#isStepping || this.#isOver) return;
    this.#isStepping = true;
    try {
      this.#context.runInAsyncScope(this.#stepUntilBlocked, this);
    } catch (error) {
      this.#end();
      this.reject(error);
    }
  };

  /** After `#stepUntilBlocked` has given way. */
  readonly #stepAgain = (): void => {
    this.#isStepping = false;
    this.#step();
  };

  #stepUntilBlocked(): void {
    while (!this.#isOver) {
      if (isTimeSliceOver()) {
        nextIteration(this.#stepAgain);
        return;
      }
      const step = this.#nextStep();
      if (!step) {
        this.#isStepping = false;
        return this.#waitOrSuspend();
      }
      const isSettling = this.#take(step);
      if (isSettling) {
        // Most tools answer within a microtask. Until they have, the worker has nothing new to poll for.
        void Promise.resolve().then(this.#stepAgain);
        return;
      }
    }
  }

  #nextStep(): RunStep | undefined {
    if (this.#hasCaughtUp && this.#outstanding.length > 0) return this.#outstanding.pop();
    const json = this.run.poll();
    if (json === null) return undefined;
    const step = decode<RunStep>(json);
    this.#hasCaughtUp = true;
    this.#isIdle = step[0] === "idle";
    return step;
  }

  /** Whether it started something that has given a promise. */
  #take(step: RunStep): boolean {
    switch (step[0]) {
      case "call": {
        const [, call] = step;
        if (!this.options.signal?.aborted) return this.#invoke(this.options.handler, call, this.#answer, this.#fail);
        // The run's "cancel" step for it follows, and reports it as never started.
        this.#suspended.add(idOf(call));
        break;
      }
      case "question": {
        const [, call, hook] = step;
        return this.#invoke(this.options.hooks[hook]!, call, this.#reply, this.#refuse);
      }
      case "unasked":
        this.run.decide(step[1], encodeApproval({ deny: "it needs approval, and the session has no `approve`" }));
        break;
      case "cancel":
        this.#stop(step[1]);
        break;
      case "done": {
        const [, report, checkpoint] = step;
        this.#end();
        this.resolve(new Report(report, checkpoint, this.#exceptions));
      }
    }
    return false;
  }

  #waitOrSuspend(): void {
    if (this.#suspended.size > 0 && this.#isIdle && this.#live.size === 0) {
      const entries = this.run.takeEntries();
      this.#end();
      this.resolve({ entries, calls: [...this.#suspended] });
    } else {
      this.#stopListening ??= listen(this.run, this.#step, true);
    }
  }

  #end(): void {
    this.#isOver = true;
    this.run.close();
    this.#stopListening?.();
    this.options.signal?.removeEventListener("abort", this.#cancel);
    for (const call of this.#live) {
      call.end();
      call.abort();
    }
  }

  #stop(id: string): void {
    const waited = this.#outstanding.length;
    this.#outstanding = this.#outstanding.filter((step) => step[0] !== "call" || idOf(step[1]) !== id);
    if (this.#suspended.delete(id) || this.#outstanding.length < waited) {
      this.run.fail(id, '{"kind": "failed", "message": "it was never started", "not_started": true}');
    }
    for (const call of this.#live) if (call.id === id) call.abort();
  }

  #invoke(handler: Handler, members: CallMembers, onValue: Settle, onError: Settle): boolean {
    const call = new LiveCall(this.run, members);
    const settle = (how: Settle, result: unknown): void => {
      call.end();
      this.#live.delete(call);
      if (this.#isOver) return;
      try {
        how.call(this, call, result);
      } catch (error) {
        onError.call(this, call, error);
      }
      this.#step();
    };
    let result: unknown;
    try {
      result = current.run(call, handler, call);
    } catch (error) {
      settle(onError, error);
      return false;
    }
    if (typeof (result as Partial<PromiseLike<unknown>> | undefined)?.then !== "function") {
      settle(onValue, result);
      return false;
    }
    this.#live.add(call);
    Promise.resolve(result).then(
      (value) => settle(onValue, value),
      (error) => settle(onError, error),
    );
    return true;
  }

  #answer(call: LiveCall, result: unknown): void {
    const value = result instanceof Output ? result.value : result;
    try {
      const options = result instanceof Output ? encodeOutputOptions(result) : undefined;
      // A string goes as it is, which saves escaping it.
      const isText = typeof value === "string";
      this.run.answer(call.id, isText ? value : encode(value, "result"), isText, options);
      this.#isIdle = false;
    } catch (cause) {
      throw new ToolError(`${call.tool} ran, but ${(cause as Error).message}`, { outcomeUnknown: true, cause });
    }
  }

  #fail(call: LiveCall, error: unknown): void {
    if (error === SUSPEND) {
      this.#suspended.add(call.id);
      return;
    }
    this.#exceptions.set(call.id, error);
    this.run.fail(call.id, encodeError(error instanceof ToolError ? error : new ToolError(describe(error))));
    this.#isIdle = false;
  }

  #reply(call: LiveCall, approval: unknown): void {
    this.run.reply(call.id, encodeApproval(approval as Approval));
  }

  #refuse(call: LiveCall, error: unknown): void {
    this.#exceptions.set(call.id, error);
    this.#reply(call, { deny: `the approval hook failed: ${describe(error)}` });
  }
}

type Settle = (this: Driver, call: LiveCall, result: unknown) => void;

function encodeOutputOptions({ options: { media = [], terminateTurn = false, modelOverride } }: Output): string {
  return JSON.stringify({
    media: media.map(({ mimeType, data }) => ({ mime_type: mimeType, data: Buffer.from(data).toString("base64") })),
    terminate_turn: terminateTurn,
    model_override: modelOverride,
  });
}

function encodeError({ kind, message, outcomeUnknown, data }: ToolError): string {
  const form = { kind, message, outcome_unknown: outcomeUnknown };
  try {
    return encode({ ...form, data }, "error");
  } catch (refusal) {
    return encode({ ...form, message: `${message} (${describe(refusal)})` }, "error");
  }
}

export function describe(error: unknown): string {
  // `instanceof` misses an error from another realm, such as a `vm` context.
  if (error instanceof Error || types.isNativeError(error)) {
    return error.name === "Error" ? error.message : `${error.name}: ${error.message}`;
  }
  return typeof error === "string" ? error : inspect(error);
}

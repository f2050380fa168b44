/** Steps one run on the caller's event loop, and starts each of its calls in the caller's async context. */

import { AsyncLocalStorage, AsyncResource } from "node:async_hooks";
import { inspect, types } from "node:util";
import { encodeApproval, type Approval } from "./approval.js";
import { Output, ToolError, type Call } from "./call.js";
import { listen } from "./door.js";
import type { Run, Within } from "./native.js";
import { Report } from "./report.js";
import type { Handler } from "./tool.js";
import { isTurnOver, nextTurn } from "./turn.js";
import { decode, encode } from "./values.js";

/** Thrown by a handler: the call has not been made, and the run is to be put away when it can go no further. */
export const SUSPEND = Symbol("suspend");

/** A run that waits only for calls that were suspended. */
export interface PutAway {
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

type Step =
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

  get within(): Within {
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

/** A run that a tool starts has that call's place in the order, and so does not wait for it. */
export function enclosingCall(): Within {
  return current.getStore()?.within ?? [];
}

export interface Work {
  handler: Handler;
  hooks: readonly Handler[];
  signal: AbortSignal | undefined;
  /** The calls of a restored run, which start once its script has caught up. */
  outstanding?: string[];
}

export function drive(run: Run, work: Work): Promise<Report | PutAway> {
  return new Promise((resolve, reject) => new Driver(run, work, resolve, reject).start());
}

class Driver {
  readonly #context = new AsyncResource("toolscript.run");
  readonly #live = new Set<LiveCall>();
  readonly #suspended = new Set<string>();
  readonly #exceptions = new Map<string, unknown>();
  #outstanding: Step[];
  #stopListening: (() => void) | undefined;
  #hasCaughtUp = false;
  #isIdle = false;
  #isStepping = false;
  #isOver = false;

  constructor(
    readonly run: Run,
    readonly work: Work,
    readonly resolve: (result: Report | PutAway) => void,
    readonly reject: (error: unknown) => void,
  ) {
    this.#outstanding = (work.outstanding ?? []).map(decode<Step>).toReversed();
  }

  start(): void {
    this.work.signal?.addEventListener("abort", this.#cancel);
    if (this.work.signal?.aborted) this.#cancel();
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
      this.#context.runInAsyncScope(this.#stepOn, this);
    } catch (error) {
      this.#end();
      this.reject(error);
    }
  };

  /** After `#stepOn` has given way. */
  readonly #stepAgain = (): void => {
    this.#isStepping = false;
    this.#step();
  };

  #stepOn(): void {
    while (!this.#isOver) {
      if (isTurnOver()) return void nextTurn(this.#stepAgain);
      const step = (this.#hasCaughtUp && this.#outstanding.pop()) || this.#poll();
      if (!step) {
        this.#isStepping = false;
        return this.#rest();
      }
      const isSettling = this.#take(step);
      if (isSettling) {
        // Most tools answer within a microtask. Polling first would only wait for a worker that waits for them.
        return void Promise.resolve().then(this.#stepAgain);
      }
    }
  }

  #poll(): Step | undefined {
    const json = this.run.poll();
    if (json === null) return undefined;
    const step = decode<Step>(json);
    this.#hasCaughtUp = true;
    this.#isIdle = step[0] === "idle";
    return step;
  }

  /** Whether it started something that has given a promise. */
  #take(step: Step): boolean {
    switch (step[0]) {
      case "call":
        if (!this.work.signal?.aborted) return this.#invoke(this.work.handler, step[1], this.#answer, this.#fail);
        this.#suspended.add(step[1][0]);
        break;
      case "question":
        return this.#invoke(this.work.hooks[step[2]]!, step[1], this.#reply, this.#refuse);
      case "unasked":
        this.run.decide(step[1], encodeApproval({ deny: "it needs approval, and the session has no `approve`" }));
        break;
      case "cancel":
        this.#stop(step[1]);
        break;
      case "done":
        this.#end();
        this.resolve(new Report(step[1], step[2], this.#exceptions));
    }
    return false;
  }

  #rest(): void {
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
    this.work.signal?.removeEventListener("abort", this.#cancel);
    for (const call of this.#live) {
      call.end();
      call.abort();
    }
  }

  #stop(id: string): void {
    const waited = this.#outstanding.length;
    this.#outstanding = this.#outstanding.filter((step) => step[0] !== "call" || step[1][0] !== id);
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
      const wishes = result instanceof Output ? encodeWishes(result) : undefined;
      // A string goes as it is, which saves escaping it.
      const isText = typeof value === "string";
      this.run.answer(call.id, isText ? value : encode(value, "result"), isText, wishes);
      this.#isIdle = false;
    } catch (cause) {
      throw new ToolError(`${call.tool} ran, but ${(cause as Error).message}`, { outcomeUnknown: true, cause });
    }
  }

  #fail(call: LiveCall, error: unknown): void {
    if (error === SUSPEND) return void this.#suspended.add(call.id);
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

function encodeWishes({ wishes: { media = [], terminateTurn = false, modelOverride } }: Output): string {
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

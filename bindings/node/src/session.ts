/** One conversation or sub-agent. */

import { encodeApproval, type Approval, type ApprovalHook, type Checkpoint } from "./approval.js";
import { nextValue } from "./wakeup.js";
import { drive, enclosingCall } from "./driver.js";
import { Events } from "./events.js";
import type { NativeSession, Run } from "./native.js";
import type { Failure, Provider, Report } from "./report.js";
import type { Runtime } from "./runtime.js";
import { prepare, type Handler, type Tools } from "./tool.js";
import { decode, encode, refuseUnknown } from "./values.js";

export interface SessionOptions<Schemas = Record<string, any>> {
  /** Keeps only the tools whose names match one of these, in which `*` is any text. */
  allow?: readonly string[];
  /** Takes away the tools whose names match one of these. */
  deny?: readonly string[];
  /** Is asked about every call, with valid arguments, when its turn comes. */
  approve?: ApprovalHook;
  /** Those that only this session has, in place of any of the same name. */
  tools?: Tools<Schemas>;
}

export interface CallOptions {
  /** The model's id for this call, which hooks, events and `messages` carry. */
  id?: string;
  /** Cancels the run and its tools. The report then says which calls were made. */
  signal?: AbortSignal;
}

export interface ExecOptions extends CallOptions {
  /** The script's `inputs`. */
  inputs?: Record<string, unknown>;
  /** The id of an earlier run, whose writes are then not made again. */
  reuse?: string;
}

function checked<Options extends CallOptions>(options: Options, known: string[], owner: string): Options {
  refuseUnknown(options, known, owner);
  if (options.signal && typeof options.signal.addEventListener !== "function")
    throw new TypeError(`${owner}: signal must be an AbortSignal`);
  return options;
}

/** A scope, approval hooks, a store and an order of calls. A run always gives a `Report`, whatever the script does. */
export class Session {
  /** @internal */
  readonly native: NativeSession;
  readonly #runtime: Runtime<any>;
  readonly #inherited: Map<string, Handler>;
  readonly #hooks: Handler[];
  #own: Map<string, Handler>;

  /** @internal */
  constructor(runtime: Runtime<any>, parent: Session | undefined, options: SessionOptions<any>) {
    refuseUnknown(options, ["allow", "deny", "approve", "tools"], "session");
    const { allow, deny = [], approve } = options;
    if (approve !== undefined && typeof approve !== "function")
      throw new TypeError("session: approve must be a function");
    const { handlers, specs } = prepare(options.tools as Tools);
    this.#runtime = runtime;
    this.#own = handlers;
    this.#inherited = new Map(parent ? [...parent.#inherited, ...parent.#own] : []);
    this.#hooks = parent ? [...parent.#hooks] : [];
    if (approve) this.#hooks.push(approve);
    const json = JSON.stringify({ allow, deny, hook: approve ? this.#hooks.length - 1 : null });
    this.native = parent ? parent.native.child(json, specs) : runtime.native.session(json, specs);
  }

  /** The tools to offer to the model, as that provider's API takes them, or else as MCP lists them. */
  definitions(provider?: Provider): any[] {
    return JSON.parse(this.native.definitions(provider));
  }

  /** Runs a script, which is the body of an async function. */
  async exec(source: string, options: ExecOptions = {}): Promise<Report> {
    const { inputs, reuse, id, signal } = checked(options, ["id", "signal", "inputs", "reuse"], "exec");
    if (inputs || reuse) return this.call("exec", { source, inputs, reuse }, { id, signal });
    if (this.#runtime.isStarting) await this.#runtime.ready();
    return this.#drive(this.native.exec(source, id, ...enclosingCall()), signal);
  }

  /** Answers any call from the model: `exec`, `tool_search` or a direct tool. `args` may be JSON text. */
  async call(name: string, args: unknown, options: CallOptions = {}): Promise<Report> {
    const { id, signal } = checked(options, ["id", "signal"], "call");
    const json = typeof args === "string" ? args : encode(args, "args");
    if (this.#runtime.isStarting) await this.#runtime.ready();
    return this.#drive(this.native.call(name, json, id, ...enclosingCall()), signal);
  }

  /**
   * Continues a paused run, in any session or process with the same tools. `decisions` go by the ids of
   * `checkpoint.pending`. A call that gets none stays put off.
   */
  async resume(
    checkpoint: Checkpoint,
    decisions: Record<string, Approval>,
    options: { signal?: AbortSignal } = {},
  ): Promise<Report> {
    const { signal } = checked(options, ["signal"], "resume");
    const encoded = Object.entries(decisions).map(([id, decision]) => {
      if (!checkpoint.pending.some((call) => call.id === id))
        throw new TypeError(`no call "${id}" waits for a decision`);
      return [id, encodeApproval(decision)] as const;
    });
    if (this.#runtime.isStarting) await this.#runtime.ready();
    const run = this.native.resume(checkpoint.toJSON(), ...enclosingCall());
    for (const [id, decision] of encoded) run.decide(id, decision);
    return this.#drive(run, signal);
  }

  #drive(run: Run, signal: AbortSignal | undefined): Promise<Report> {
    const own = this.#own;
    const shared = this.#runtime.handlers;
    const handler: Handler = (call) =>
      (own.get(call.tool) ?? this.#inherited.get(call.tool) ?? shared.get(call.tool))!(call);
    return drive(run, { handler, hooks: this.#hooks, signal }) as Promise<Report>;
  }

  /** The mistakes that would stop a script before its first write. Nothing of it runs. */
  async check(source: string): Promise<Failure[]> {
    if (this.#runtime.isStarting) await this.#runtime.ready();
    return (await nextValue<Failure[]>(this.native.check(source), true))!;
  }

  /** A sub-agent's session. It has this one's scope and hooks too, so it can only be narrower. */
  child<Schemas>(options: SessionOptions<Schemas> = {}): Session {
    return new Session(this.#runtime, this, options);
  }

  /** Listens to this session's runs from now on. */
  events(): Events {
    return new Events(this.native.events());
  }

  /** Replaces the tools that only this session has. A run keeps those that it started with. */
  setTools<Schemas>(tools: Tools<Schemas>): void {
    const { handlers, specs } = prepare(tools as Tools);
    this.native.setTools(specs);
    this.#own = handlers;
  }

  /** What scripts have put in the store. */
  exportStore(): Record<string, unknown> {
    return decode(this.native.exportStore());
  }

  /** Replaces the store. */
  importStore(values: Record<string, unknown>): void {
    this.native.importStore(encode(values, "values"));
  }
}

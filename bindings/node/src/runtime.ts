/** What all sessions share: the tools, the limits and the workers. */

import { resolve } from "node:path";
import { nextValue } from "./wakeup.js";
import { describe } from "./driver.js";
import { addon, PROGRAM, type NativeRuntime, type Stream } from "./native.js";
import { Session, type SessionOptions } from "./session.js";
import { prepare, type Handler, type Tools } from "./tool.js";
import { toSnakeCase, encode, refuseUnknown } from "./values.js";

const LIMITS = [
  "cpuMs",
  "wallMs",
  "memoryMb",
  "sourceBytes",
  "valueBytes",
  "calls",
  "concurrency",
  "outputChars",
  "responseChars",
  "reportChars",
  "mediaItems",
  "mediaBytes",
  "graceMs",
  "storeBytes",
  "recordBytes",
  "workers",
] as const;

/** What one run may use. */
export type Limits = { [Name in (typeof LIMITS)[number]]?: number };

type Vectors = readonly ArrayLike<number>[];
/** Gives a vector for each text. */
export type Embedder = (texts: string[]) => Vectors | PromiseLike<Vectors>;

export interface RuntimeOptions<Schemas = Record<string, any>> {
  tools?: Tools<Schemas>;
  /** Those that differ from the defaults. */
  limits?: Limits;
  /** A configuration file whose MCP servers' tools are added. See `ready`. */
  mcp?: string;
  /** With it, `tool_search` also finds tools by meaning. */
  embedder?: Embedder;
  /** A paragraph for the `exec` description. */
  instructions?: string;
  /** `false` turns `tool_search` off. The `exec` description then lists every signature. */
  search?: boolean;
  /** `"thread"` runs scripts unconfined in this process, for a system on which workers cannot start. */
  isolation?: "process" | "thread";
}

// Workers end with their host, but servers have to be told.
const withServers = new Set<NativeRuntime>();
process.on("exit", () => withServers.forEach((native) => native.closeNow()));

/** Make one for a process, and a session for each conversation. It does not keep the process alive while it is idle. */
export class Runtime<Schemas = Record<string, any>> implements AsyncDisposable {
  /** @internal */
  readonly native: NativeRuntime;
  /** @internal */
  handlers: Map<string, Handler>;
  /** @internal */
  isStarting: boolean;

  constructor(options: RuntimeOptions<Schemas> = {}) {
    refuseUnknown(options, ["tools", "limits", "mcp", "embedder", "instructions", "search", "isolation"], "Runtime");
    const { limits = {}, mcp, embedder, instructions = "", search = true, isolation = "process" } = options;
    const { handlers, specs } = prepare(options.tools as Tools);
    const settings = {
      program: PROGRAM,
      isolation,
      limits: toSnakeCase(limits, LIMITS, "limits"),
      instructions,
      search,
      has_embedder: embedder !== undefined,
      mcp: mcp && resolve(mcp),
    };
    this.handlers = handlers;
    this.native = new addon.Runtime(specs, encode(settings, "options"));
    this.isStarting = Boolean(mcp);
    if (mcp) withServers.add(this.native);
    if (embedder) void embed(this.native.texts(), new WeakRef(this.native), embedder);
  }

  /** Waits until each MCP server has started or failed. Runs wait by themselves, but `definitions` cannot. */
  async ready(): Promise<this> {
    const mistake = await nextValue<string | null>(this.native.started(), true);
    if (mistake) throw new Error(mistake);
    this.isStarting = false;
    return this;
  }

  /** One conversation, with its own store and order of calls. */
  session<Own>(options: SessionOptions<Own> = {}): Session {
    return new Session(this, undefined, options);
  }

  /** Replaces the shared tools, other than those of MCP servers. A run keeps those that it started with. */
  setTools<New>(tools: Tools<New>): void {
    const { handlers, specs } = prepare(tools as Tools);
    this.native.updateTools([...this.handlers.keys()], specs);
    this.handlers = handlers;
  }

  /** What is wrong with the MCP servers now. */
  get problems(): string[] {
    return this.native.problems();
  }

  /** Cancels every run, and settles when the workers and the MCP servers are gone. Later runs fail. */
  async close(): Promise<void> {
    await nextValue(this.native.close(), true);
    withServers.delete(this.native);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

async function embed(batches: Stream, runtime: WeakRef<NativeRuntime>, embedder: Embedder): Promise<void> {
  while (true) {
    const texts = await nextValue<string[]>(batches, false);
    if (!texts) return;
    let result;
    try {
      result = encode({ Ok: (await embedder(texts)).map((vector) => Array.from(vector)) }, "vectors");
    } catch (error) {
      process.emitWarning(`the embedder failed, so search goes by words: ${describe(error)}`, "ToolscriptWarning");
      result = encode({ Err: describe(error) }, "error");
    }
    runtime.deref()?.embedded(result);
  }
}

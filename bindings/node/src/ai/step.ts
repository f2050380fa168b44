/** One step of the SDK's loop, with the tools that its scripts can call. */

import { asSchema } from "ai";
import { addon, type Session } from "../native.js";
import { specify, type JsonSchema, type Traits } from "../tool.js";
import type { PausedScript } from "./history.js";
import type { Invocation } from "./invocation.js";

/** With more tools than this, all are deferred unless the options say otherwise. */
const EAGER_TOOLS = 20;

export interface Declared {
  name: string;
  description?: string;
  inputSchema: object;
}

export class Step {
  nested: string[] = [];
  /** Whether the SDK has shown that its tools and approval are those that `codeMode` was given. */
  isGuarded = false;
  /** One for each script, which settles when it has ended or paused. */
  readonly scripts: Promise<unknown>[] = [];
  #specs: string[] = [];

  constructor(
    readonly invocation: Invocation,
    readonly paused: readonly PausedScript[],
    readonly activeTools: readonly string[] | undefined,
    readonly toolsContext: Record<string, unknown>,
    readonly runtimeContext: Record<string, unknown>,
  ) {}

  get session(): Session {
    return this.invocation.conversation.sessionWith(this.#specs);
  }

  /** Puts behind `exec` those of the tools that a script may call, and gives the names that leave the top level. */
  async offer(tools: readonly Declared[]): Promise<Set<string>> {
    const { options, own } = this.invocation;
    const common: Traits = { deferred: own.deferred ?? tools.length > EAGER_TOOLS };
    if (options.toolCallConcurrency === 1) common.barrier = true;
    // The SDK's own list of who may call a tool never names a script.
    const movable = tools.filter(({ name }) => !Object.hasOwn(options.experimental_toolCallers ?? {}, name));
    const all = await Promise.all(movable.map((tool) => this.#specify(tool, common)));
    const nested = all.filter(({ exposure }) => exposure === "eager" || exposure === "deferred");
    this.nested = nested.map(({ name }) => name);
    this.#specs = nested.map(({ spec }) => spec);
    return new Set(all.filter(({ exposure }) => exposure !== "direct").map(({ name }) => name));
  }

  async #specify({ name, description, inputSchema }: Declared, common: Traits) {
    const tool = this.invocation.tool(name)!;
    const isResultTyped = tool.outputSchema && !tool.toModelOutput;
    const outputSchema = isResultTyped ? ((await asSchema(tool.outputSchema).jsonSchema) as JsonSchema) : undefined;
    const traits = this.invocation.own.traits?.[name] ?? {};
    if ("needsApproval" in traits)
      throw new TypeError(`tool "${name}": use toolApproval in place of the trait needsApproval`);
    const spec = specify(name, { description, inputSchema, outputSchema, ...common, ...traits });
    return { name, spec, exposure: JSON.parse(addon.exposure(spec)) as string };
  }
}

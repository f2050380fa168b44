/** One step of the SDK's loop, with the tools that its scripts can call. */

import { asSchema } from "ai";
import { addon, type NativeSession } from "../native.js";
import { encodeSpec, type JsonSchema, type Traits } from "../tool.js";
import type { PausedScript } from "./history.js";
import type { Invocation } from "./invocation.js";

/** With more tools than this, all are deferred unless the options say otherwise. */
const EAGER_TOOLS = 20;

export interface ToolDeclaration {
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

  get session(): NativeSession {
    return this.invocation.conversation.sessionWith(this.#specs);
  }

  /** Puts behind `exec` those of the tools that a script may call, and gives the names that leave the top level. */
  async offer(tools: readonly ToolDeclaration[]): Promise<Set<string>> {
    const { options, own } = this.invocation;
    const common: Traits = { deferred: own.deferred ?? tools.length > EAGER_TOOLS };
    if (options.toolCallConcurrency === 1) common.barrier = true;
    // The SDK's own list of who may call a tool never names a script.
    const movable = tools.filter(({ name }) => !Object.hasOwn(options.experimental_toolCallers ?? {}, name));
    const all = await Promise.all(movable.map((tool) => this.#encodeSpec(tool, common)));
    const nested = all.filter(({ exposure }) => exposure === "eager" || exposure === "deferred");
    this.nested = nested.map(({ name }) => name);
    this.#specs = nested.map(({ spec }) => spec);
    return new Set(all.filter(({ exposure }) => exposure !== "direct").map(({ name }) => name));
  }

  async #encodeSpec({ name, description, inputSchema }: ToolDeclaration, common: Traits) {
    const tool = this.invocation.tool(name)!;
    const isResultTyped = tool.outputSchema && !tool.toModelOutput;
    const outputSchema = isResultTyped ? ((await asSchema(tool.outputSchema).jsonSchema) as JsonSchema) : undefined;
    const traits = this.invocation.own.traits?.[name] ?? {};
    if ("needsApproval" in traits)
      throw new TypeError(`tool "${name}": use toolApproval in place of the trait needsApproval`);
    const spec = encodeSpec(name, { description, inputSchema, outputSchema, ...common, ...traits });
    return { name, spec, exposure: JSON.parse(addon.exposure(spec)) as string };
  }
}

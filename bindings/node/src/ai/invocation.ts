/** One call of `generateText` or `streamText`. An agent makes many with the same options, and they share nothing. */

import { asSchema, type ModelMessage, type Tool } from "ai";
import type * as native from "../native.js";
import { addon } from "../native.js";
import { Runtime } from "../runtime.js";
import { specify, type JsonSchema } from "../tool.js";
import type { CodeModeOptions, SdkOptions } from "./options.js";
import type { Seal } from "./seal.js";

/** With more tools than this, all are deferred unless the options say otherwise. */
const EAGER_TOOLS = 20;
const CONVERSATIONS = 256;

let defaultRuntime: Runtime | undefined;
const conversations = new WeakMap<object, Map<string, Conversation>>();

interface Conversation {
  session: native.Session;
  specs: string[];
}

function conversationOf({
  runtime = (defaultRuntime ??= new Runtime()),
  conversation: id,
}: CodeModeOptions): Conversation {
  const fresh = () => ({ session: runtime.session({ allow: [] }).native, specs: [] });
  if (id === undefined) return fresh();
  const latest = conversations.get(runtime) ?? new Map<string, Conversation>();
  const conversation = latest.get(id) ?? fresh();
  conversations.set(runtime, latest);
  latest.delete(id);
  latest.set(id, conversation);
  if (latest.size > CONVERSATIONS) latest.delete(latest.keys().next().value!);
  return conversation;
}

export interface Declared {
  name: string;
  description?: string;
  inputSchema: object;
}

export class Invocation {
  callId = "";
  /** How the approved calls that the SDK made for a paused script ended, by their own ids. */
  readonly approved = new Map<string, PromiseSettledResult<{ input: unknown; output: unknown }>>();
  /** The tools that scripts can call in this step. */
  nested: string[] = [];
  readonly #conversation: Conversation;
  #specs: string[] = [];

  constructor(
    readonly options: SdkOptions,
    readonly own: CodeModeOptions,
    readonly seal: Seal,
  ) {
    this.#conversation = conversationOf(own);
  }

  /** With this invocation's tools, which another of the same conversation may not have. */
  get session(): native.Session {
    const { session, specs } = this.#conversation;
    if (specs.length !== this.#specs.length || specs.some((spec, index) => spec !== this.#specs[index])) {
      session.setTools(this.#specs);
    }
    this.#conversation.specs = this.#specs;
    return session;
  }

  tool(name: string): Tool | undefined {
    return Object.hasOwn(this.options.tools ?? {}, name) ? this.options.tools![name] : undefined;
  }

  /** Puts behind `exec` those of the tools that a script may call, and gives the names that leave the top level. */
  async offer(tools: readonly Declared[]): Promise<Set<string>> {
    const deferred = this.own.deferred ?? tools.length > EAGER_TOOLS;
    const all = await Promise.all(
      tools.map(async ({ name, description, inputSchema }) => {
        const { outputSchema, toModelOutput } = this.tool(name)!;
        const output =
          outputSchema && !toModelOutput ? ((await asSchema(outputSchema).jsonSchema) as JsonSchema) : undefined;
        const traits = this.own.traits?.[name] ?? {};
        if ("needsApproval" in traits)
          throw new TypeError(`tool "${name}": use toolApproval in place of the trait needsApproval`);
        const spec = specify(name, { description, inputSchema, outputSchema: output, deferred, ...traits });
        return { name, spec, exposure: JSON.parse(addon.exposure(spec)) as string };
      }),
    );
    const nested = all.filter(({ exposure }) => exposure === "eager" || exposure === "deferred");
    this.nested = nested.map(({ name }) => name);
    this.#specs = nested.map(({ spec }) => spec);
    return new Set(all.filter(({ exposure }) => exposure !== "direct").map(({ name }) => name));
  }
}

export class Invocations {
  readonly #known = new WeakMap<object, Invocation>();

  constructor(
    readonly options: SdkOptions,
    readonly own: CodeModeOptions,
    readonly seal: Seal,
  ) {}

  /** The SDK gives each hook of one invocation the same array of initial messages. */
  of(initialMessages: readonly ModelMessage[]): Invocation {
    const invocation = this.#known.get(initialMessages) ?? new Invocation(this.options, this.own, this.seal);
    this.#known.set(initialMessages, invocation);
    return invocation;
  }
}

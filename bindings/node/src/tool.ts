/** A tool: its definition, its traits and its function. */

import { ToolError, type Call } from "./call.js";
import { toSnakeCase, encode } from "./values.js";

export type JsonSchema = { readonly [keyword: string]: any };

type Issue = { message: string; path?: readonly (PropertyKey | { key: PropertyKey })[] | undefined };
type Validation = { value: unknown; issues?: undefined } | { issues: readonly Issue[] };
type Converter = (options: { target: "draft-2020-12" }) => JsonSchema;

/** What is used of a schema from a library such as Zod, which has to offer its JSON Schema too. */
export interface StandardSchema<Value = unknown> {
  readonly "~standard": {
    readonly validate: (value: unknown) => Validation | Promise<Validation>;
    readonly jsonSchema?: { readonly input: Converter; readonly output: Converter };
    readonly types?: { readonly output: Value } | undefined;
  };
}

/** How a tool is offered, ordered and reported. Some names bring defaults, such as `update_goal`. */
export interface Traits {
  /** Left out of the `exec` description, and found with `tool_search`. */
  deferred?: boolean;
  /** A direct tool is offered at top level, and is never callable from a script. */
  exposure?: "eager" | "deferred" | "direct" | "hidden";
  /** Starts when all earlier calls have ended, and later calls wait for it. */
  barrier?: boolean;
  /** A barrier whose every success terminates the turn. */
  terminal?: boolean;
  /** Ordered like a barrier, but only among the calls of its `group`. */
  exclusive?: boolean;
  group?: string;
  /** Running it again harms nothing. A retry repeats no other call that succeeded. */
  readOnly?: boolean;
  /** Its output reaches the model even if the script prints nothing. */
  retained?: boolean;
  /** Denied in a session that has no approval hook. */
  needsApproval?: boolean;
  unvalidated?: boolean;
  timeoutMs?: number;
  /** More words that `tool_search` should find it by. */
  hints?: string;
}

const MEMBERS = [
  "execute",
  "description",
  "inputSchema",
  "outputSchema",
  "deferred",
  "exposure",
  "barrier",
  "terminal",
  "exclusive",
  "group",
  "readOnly",
  "retained",
  "needsApproval",
  "unvalidated",
  "timeoutMs",
  "hints",
] satisfies (keyof Tool)[];

export interface Tool<Schema = any> extends Traits {
  description?: string;
  /** A JSON Schema, or a Standard Schema, which then types and parses the arguments. Without one it takes none. */
  inputSchema?: Schema & (StandardSchema | JsonSchema);
  /** It only tells the model what to expect. */
  outputSchema?: StandardSchema | JsonSchema;
  execute(args: Schema extends StandardSchema<infer Args> ? Args : any, call: Call): unknown;
}

export type Tools<Schemas = Record<string, any>> = { [Name in keyof Schemas]: Tool<Schemas[Name]> };

/** Types the arguments of a tool that is defined apart from its runtime. */
export function tool<Schema>(definition: Tool<Schema>): Tool<Schema> {
  return definition;
}

/** @internal */
export type Handler = (call: Call) => unknown;

/** @internal */
export interface PreparedTools {
  specs: string[];
  handlers: Map<string, Handler>;
}

/** @internal */
export function prepare(tools: Tools = {}): PreparedTools {
  if (Array.isArray(tools) || tools instanceof Map) {
    throw new TypeError("`tools` must be an object with a member for each tool, not an array or a Map");
  }
  const entries = Object.entries(tools);
  const handlers = new Map(entries.map(([name, each]) => [name, handlerOf(name, each)]));
  return { handlers, specs: entries.map(([name, each]) => encodeSpec(name, each)) };
}

/** @internal A tool as the addon takes it. */
export function encodeSpec(name: string, definition: Omit<Tool, "execute">): string {
  const members = toSnakeCase(definition, MEMBERS, `tool "${name}"`);
  try {
    const input = jsonSchemaOf(definition.inputSchema ?? { type: "object", properties: {} }, "input");
    const output = definition.outputSchema && jsonSchemaOf(definition.outputSchema, "output");
    return encode(
      { description: "", ...members, execute: undefined, name, input_schema: input, output_schema: output },
      "tool",
    );
  } catch (cause) {
    throw new TypeError(`tool "${name}": its schema cannot be made: ${(cause as Error).message}`, { cause });
  }
}

function isStandard(schema: unknown): schema is StandardSchema {
  return (schema as Partial<StandardSchema> | undefined)?.["~standard"] !== undefined;
}

function jsonSchemaOf(schema: StandardSchema | JsonSchema, side: "input" | "output"): JsonSchema {
  if (!isStandard(schema)) {
    if (Object.values(schema).some(isStandard))
      throw new TypeError("its members are schemas, so wrap them, as in z.object");
    return schema;
  }
  const converters = schema["~standard"].jsonSchema;
  if (!converters) throw new TypeError("its library offers no Standard JSON Schema, so pass a JSON Schema");
  return converters[side]({ target: "draft-2020-12" });
}

function handlerOf(name: string, definition: Tool): Handler {
  if (typeof definition?.execute !== "function") throw new TypeError(`tool "${name}" has no execute function`);
  const schema: unknown = definition.inputSchema;
  if (!isStandard(schema)) return (call) => definition.execute(call.args, call);
  const standard = schema["~standard"];
  return (call) => {
    const execute = (validation: Validation) => {
      if (validation.issues) throw invalidArguments(validation.issues);
      return definition.execute(validation.value, call);
    };
    const validation = standard.validate(call.args);
    return validation instanceof Promise ? validation.then(execute) : execute(validation);
  };
}

function invalidArguments(issues: readonly Issue[]): ToolError {
  const lines = issues.slice(0, 8).map(({ message, path = [] }) => {
    const steps = path.map((step) => String(typeof step === "object" ? step.key : step));
    return `- ${["args", ...steps].join(".")}: ${message}`;
  });
  return new ToolError(["invalid arguments:", ...lines].join("\n"), { kind: "invalid_arguments" });
}

/** One call of `generateText` or `streamText`. An agent makes many with the same options, and they share nothing. */

import type { ModelMessage, Tool, ToolSet, TypedToolCall } from "ai";
import { Conversation } from "./conversation.js";
import type { CodeModeOptions, SdkOptions } from "./options.js";
import { PauseCipher } from "./cipher.js";

/** A nested call that succeeded. */
export interface CompletedCall {
  toolCall: TypedToolCall<ToolSet>;
  output: unknown;
}

export class Invocation {
  /** How the approved calls that the SDK made for a paused script ended, by their own ids. */
  readonly approved = new Map<string, PromiseSettledResult<CompletedCall>>();
  readonly conversation: Conversation;
  readonly cipher: PauseCipher;

  constructor(
    readonly options: SdkOptions,
    readonly own: CodeModeOptions,
    readonly callId: string,
  ) {
    this.conversation = Conversation.of(own);
    this.cipher = new PauseCipher(own.secret ?? options.experimental_toolApprovalSecret, own.conversation);
  }

  tool(name: string): Tool | undefined {
    return Object.hasOwn(this.options.tools ?? {}, name) ? this.options.tools![name] : undefined;
  }
}

// An agent calls the `onStart` of its settings, and not that of the options which it has prepared.
const callIds = new WeakMap<object, string>();

/** The SDK gives each hook of one invocation the same array of initial messages. */
export class Invocations {
  readonly #known = new WeakMap<object, Invocation>();

  constructor(
    readonly options: SdkOptions,
    readonly own: CodeModeOptions,
  ) {}

  begin(messages: readonly ModelMessage[], callId: string): void {
    callIds.set(messages, callId);
    this.#known.delete(messages);
  }

  of(messages: readonly ModelMessage[]): Invocation {
    const invocation = this.#known.get(messages) ?? new Invocation(this.options, this.own, callIds.get(messages) ?? "");
    this.#known.set(messages, invocation);
    return invocation;
  }
}

/** A session, and the latest ones that have an id. */

import { randomUUID } from "node:crypto";
import type { NativeSession } from "../native.js";
import { Runtime } from "../runtime.js";
import type { Pause } from "./history.js";
import type { CodeModeOptions } from "./options.js";

const CONVERSATIONS = 256;

let defaultRuntime: Runtime | undefined;
const byRuntime = new WeakMap<object, Map<string, Conversation>>();

export class Conversation {
  /** Identifies this object, and so differs in another process. */
  readonly instance = randomUUID();
  readonly #session: NativeSession;
  #specs: readonly string[] = [];
  #imported: string | undefined;

  constructor(runtime: Runtime<any>) {
    this.#session = runtime.session({ allow: [] }).native;
  }

  static of(options: CodeModeOptions): Conversation {
    const runtime = options.runtime ?? (defaultRuntime ??= new Runtime());
    const id = options.conversation;
    if (id === undefined) return new Conversation(runtime);
    const latest = byRuntime.get(runtime) ?? new Map<string, Conversation>();
    const conversation = latest.get(id) ?? new Conversation(runtime);
    byRuntime.set(runtime, latest);
    // A Map keeps the order of insertion, so this moves the id to the end.
    latest.delete(id);
    latest.set(id, conversation);
    if (latest.size > CONVERSATIONS) latest.delete(latest.keys().next().value!);
    return conversation;
  }

  /** Use it at once, since another step of this conversation may have other tools. */
  sessionWith(specs: readonly string[]): NativeSession {
    if (specs.length !== this.#specs.length || specs.some((spec, index) => spec !== this.#specs[index])) {
      this.#session.setTools([...specs]);
    }
    this.#specs = specs;
    return this.#session;
  }

  get store(): string {
    return this.#session.exportStore();
  }

  /** A pause that was made elsewhere has the newer store. */
  adoptStore({ store, instance }: Pause): void {
    if (instance === this.instance || instance + store === this.#imported) return;
    this.#session.importStore(store);
    this.#imported = instance + store;
  }
}

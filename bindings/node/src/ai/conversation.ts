/** A session, and the latest ones that have an id. */

import { randomUUID } from "node:crypto";
import type * as native from "../native.js";
import { Runtime } from "../runtime.js";
import type { Pause } from "./history.js";
import type { CodeModeOptions } from "./options.js";

const CONVERSATIONS = 256;

let defaultRuntime: Runtime | undefined;
const byRuntime = new WeakMap<object, Map<string, Conversation>>();

export class Conversation {
  /** Of this object, so it differs in another process. */
  readonly instance = randomUUID();
  readonly #session: native.Session;
  #specs: readonly string[] = [];
  #imported: string | undefined;

  constructor(runtime: Runtime<any>) {
    this.#session = runtime.session({ allow: [] }).native;
  }

  static of({ runtime = (defaultRuntime ??= new Runtime()), conversation: id }: CodeModeOptions): Conversation {
    if (id === undefined) return new Conversation(runtime);
    const latest = byRuntime.get(runtime) ?? new Map<string, Conversation>();
    const conversation = latest.get(id) ?? new Conversation(runtime);
    byRuntime.set(runtime, latest);
    latest.delete(id);
    latest.set(id, conversation);
    if (latest.size > CONVERSATIONS) latest.delete(latest.keys().next().value!);
    return conversation;
  }

  /** Use it at once, since another step of this conversation may have other tools. */
  sessionWith(specs: readonly string[]): native.Session {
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

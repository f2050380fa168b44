/** What a session tells a user interface while its runs go on. */

import { nextValue } from "./wakeup.js";
import type { Stream } from "./native.js";
import type { CallSummary } from "./report.js";
import { toCamelCase } from "./values.js";

export type Event = { runId: string; parentId: string | null } & (
  | { kind: "output" | "notify"; text: string }
  | { kind: "call_progress"; callId: string; text: string }
  | { kind: "call_queued" | "call_started" | "call_ended"; callId: string; call: CallSummary }
);

interface Delivery {
  missed: number;
  event: { run_id: string; parent_id: string | null; kind: Record<string, any> };
}

function toEvent(event: Delivery["event"]): Event {
  const [[kind, detail]] = Object.entries(event.kind) as [[any, any]];
  const origin = { kind, runId: event.run_id, parentId: event.parent_id };
  if (typeof detail === "string") return { ...origin, text: detail };
  if (kind === "call_progress") return { ...origin, callId: detail.call, text: detail.message };
  return { ...origin, callId: detail.id, call: toCamelCase<CallSummary>(detail) };
}

/** It ends when the session and its runs are gone. It never slows a run, and does not keep the process alive. */
export class Events implements AsyncIterableIterator<Event>, Disposable {
  /** How many events this listener has lost by falling 4,096 behind. */
  missed = 0;
  readonly #stream: Stream;
  #latest: Promise<unknown> = Promise.resolve();

  /** @internal */
  constructor(stream: Stream) {
    this.#stream = stream;
  }

  next(): Promise<IteratorResult<Event, undefined>> {
    // A stream has one waiter at a time.
    const next = this.#latest.then(() => this.#next());
    this.#latest = next;
    return next;
  }

  async #next(): Promise<IteratorResult<Event, undefined>> {
    const delivery = await nextValue<Delivery>(this.#stream, false);
    if (!delivery) return { done: true, value: undefined };
    this.missed = delivery.missed;
    return { done: false, value: toEvent(delivery.event) };
  }

  async return(): Promise<IteratorResult<Event, undefined>> {
    this[Symbol.dispose]();
    return { done: true, value: undefined };
  }

  [Symbol.dispose](): void {
    this.#stream.close();
  }

  [Symbol.asyncIterator](): this {
    return this;
  }
}

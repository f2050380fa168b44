/** What a session tells a user interface while its runs go on. */

import { nextValue } from "./door.js";
import type { Stream } from "./native.js";
import type { CallSummary } from "./report.js";
import { ownForm } from "./values.js";

export type Event = { runId: string; parentId: string | null } & (
  | { kind: "output" | "notify"; text: string }
  | { kind: "call_progress"; callId: string; text: string }
  | { kind: "call_queued" | "call_started" | "call_ended"; callId: string; call: CallSummary }
);

interface News {
  missed: number;
  event: { run_id: string; parent_id: string | null; kind: Record<string, any> };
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
    const news = await nextValue<News>(this.#stream, false);
    if (!news) return { done: true, value: undefined };
    this.missed = news.missed;
    const [[kind, detail]] = Object.entries(news.event.kind) as [[string, any]];
    const origin = { kind, runId: news.event.run_id, parentId: news.event.parent_id };
    const rest =
      typeof detail === "string"
        ? { text: detail }
        : kind === "call_progress"
          ? { callId: detail.call, text: detail.message }
          : { callId: detail.id, call: ownForm(detail) };
    return { done: false, value: { ...origin, ...rest } as Event };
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

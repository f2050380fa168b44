/** What a run gives the model and the host. */

import { Checkpoint } from "./approval.js";
import type { Media } from "./call.js";
import { addon } from "./native.js";
import { decode, toCamelCase } from "./values.js";

export type Provider = "anthropic" | "openai" | "openai-responses" | "gemini";
export type Ending = "completed" | "terminated" | "failed" | "cancelled" | "paused";

/** A call in a report or an event. Times count from the start of the run. */
export interface CallSummary {
  id: string;
  tool: string;
  /** The start of the arguments' JSON, for display. */
  args: string;
  status: "done" | "failed" | "denied" | "not_started" | "running" | "unknown";
  error: string | null;
  reused: boolean;
  queuedMs: number;
  startedMs: number | null;
  endedMs: number | null;
}

/** Why a run failed. */
export interface Failure {
  kind: string;
  /** The limit's name as the manual has it, such as "cpu_ms", if `kind` is "limit". */
  limit: string | null;
  message: string;
  line: number | null;
  column: number | null;
  excerpt: string | null;
  hint: string | null;
  /** What the check found, if `kind` is "check". */
  mistakes: Failure[];
}

/** The output of a retained tool, as it reached the model. */
export interface Retained {
  name: string;
  args: unknown;
  output: string;
}

/** The entries in a stored result, so that a resumed conversation knows which skills are loaded. */
export function readRetained(text: string): Retained[] {
  return decode(addon.readRetained(text));
}

interface ReportJson {
  ending: Ending;
  text: string;
  output: string;
  error: Failure | null;
  is_error: boolean;
  terminate_turn: boolean;
  media: { mime_type: string; data: string }[];
  calls: object[];
  undelivered: object[];
  model_override: "cleared" | { set: string } | null;
  run_id: string;
  cpu_ms: number;
}

/** The result of a top-level call. The model gets `text` and `media`. */
export class Report {
  /** What the model reads: retained context, output, the error and the list of calls. */
  readonly text: string;
  /** The error flag for the model's API. */
  readonly isError: boolean;
  readonly terminatesTurn: boolean;
  readonly ending: Ending;
  /** For a paused run, what to give `Session.resume`. */
  readonly checkpoint: Checkpoint | undefined;
  /** What tools and hooks threw, with their stacks, by the id of the call. */
  readonly exceptions: ReadonlyMap<string, unknown>;
  readonly #members: ReportJson;
  readonly #json: string;

  /** @internal */
  constructor(json: string, checkpoint: string | null, exceptions: ReadonlyMap<string, unknown>) {
    this.#json = json;
    this.#members = JSON.parse(json);
    this.text = this.#members.text;
    this.isError = this.#members.is_error;
    this.terminatesTurn = this.#members.terminate_turn;
    this.ending = this.#members.ending;
    this.checkpoint = checkpoint === null ? undefined : new Checkpoint(checkpoint);
    this.exceptions = exceptions;
  }

  get error(): Failure | undefined {
    return this.#members.error ?? undefined;
  }

  /** Only what the script printed. */
  get output(): string {
    return this.#members.output;
  }

  get media(): Media[] {
    return this.#members.media.map((item) => ({ mimeType: item.mime_type, data: Buffer.from(item.data, "base64") }));
  }

  get calls(): CallSummary[] {
    return this.#members.calls.map(toCamelCase<CallSummary>);
  }

  get retained(): Retained[] {
    return readRetained(this.text);
  }

  /** The retained calls that succeeded, but whose context will not reach the model. */
  get undelivered(): CallSummary[] {
    return this.#members.undelivered.map(toCamelCase<CallSummary>);
  }

  /** What the last successful call asked for: a model, or an empty string for the default one. */
  get modelOverride(): string | undefined {
    const override = this.#members.model_override;
    return override === "cleared" ? "" : override?.set;
  }

  /** For `reuse`. */
  get runId(): string {
    return this.#members.run_id;
  }

  get cpuMs(): number {
    return this.#members.cpu_ms;
  }

  /** @internal */
  get json(): string {
    return this.#json;
  }
}

/** What to append to the conversation for the reports of one model turn. Each call needs the model's `id`. */
export function messages(provider: Provider, reports: readonly Report[]): any[] {
  return JSON.parse(
    addon.messages(
      provider,
      reports.map((report) => report.json),
    ),
  );
}

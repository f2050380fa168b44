/** The addon. Structures cross as JSON text, in the core's own forms. */

import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

export interface Door {
  readonly descriptor: number;
  take(): number[];
}

export interface Rings {
  connect(door: Door, ticket: number): void;
}

export interface Stream extends Rings {
  /** `null` if it has to be waited for, and the empty string at its end. */
  poll(): string | null;
  close(): void;
}

export interface Run extends Rings {
  poll(): string | null;
  answer(id: string, value: string, isText: boolean, wishes?: string): void;
  fail(id: string, error: string): void;
  reply(id: string, approval: string): void;
  decide(id: string, approval: string): void;
  progress(id: string, message: string): void;
  cancel(): void;
  outstanding(): string[];
  takeEntries(): string;
  close(): void;
}

/** The call whose tool starts a run. */
export type Within = [run?: Run, id?: string];

export interface Session {
  child(options: string, specs: string[]): Session;
  definitions(provider?: string): string;
  exec(source: string, id: string | undefined, ...within: Within): Run;
  call(name: string, args: string, id: string | undefined, ...within: Within): Run;
  resume(checkpoint: string, ...within: Within): Run;
  restore(journal: string, ...within: Within): Run;
  check(source: string): Stream;
  events(): Stream;
  setTools(specs: string[]): void;
  exportStore(): string;
  importStore(values: string): void;
}

export interface Runtime {
  session(options: string, specs: string[]): Session;
  updateTools(names: string[], specs: string[]): void;
  problems(): string[];
  started(): Stream;
  texts(): Stream;
  embedded(result: string): void;
  close(): Stream;
  closeNow(): void;
}

interface Addon {
  Door: new () => Door;
  Runtime: new (specs: string[], options: string) => Runtime;
  exposure(spec: string): string;
  messages(provider: string, reports: string[]): string;
  pendingCalls(checkpoint: string): string;
  readRetained(text: string): string;
}

export const addon: Addon = createRequire(import.meta.url)("./toolscript.node");

/** The command, which is also each worker. */
export const PROGRAM = fileURLToPath(new URL("toolscript", import.meta.url));

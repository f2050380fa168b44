/** The addon. Structures cross as JSON text, in the core's own forms. */

import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

/** Native code writes to it when a run or a stream is worth polling again. */
export interface WakeupSocket {
  readonly descriptor?: number;
  /** The tokens of the sources that have been woken. */
  take(): number[];
}

export interface WakeupSource {
  connect(socket: WakeupSocket, token: number): void;
}

export interface Stream extends WakeupSource {
  /** `null` if it has to be waited for, and the empty string at its end. */
  poll(): string | null;
  close(): void;
}

export interface Run extends WakeupSource {
  poll(): string | null;
  answer(id: string, value: string, isText: boolean, options?: string): void;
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
export type EnclosingCall = [run?: Run, id?: string];

export interface NativeSession {
  child(options: string, specs: string[]): NativeSession;
  definitions(provider?: string): string;
  exec(source: string, id: string | undefined, ...within: EnclosingCall): Run;
  call(name: string, args: string, id: string | undefined, ...within: EnclosingCall): Run;
  resume(checkpoint: string, ...within: EnclosingCall): Run;
  restore(journal: string, ...within: EnclosingCall): Run;
  check(source: string): Stream;
  events(): Stream;
  setTools(specs: string[]): void;
  exportStore(): string;
  importStore(values: string): void;
}

export interface NativeRuntime {
  session(options: string, specs: string[]): NativeSession;
  updateTools(names: string[], specs: string[]): void;
  problems(): string[];
  started(): Stream;
  texts(): Stream;
  embedded(result: string): void;
  close(): Stream;
  closeNow(): void;
}

interface Addon {
  WakeSocket: new (pipe?: string) => WakeupSocket;
  Runtime: new (specs: string[], options: string) => NativeRuntime;
  exposure(spec: string): string;
  messages(provider: string, reports: string[]): string;
  pendingCalls(checkpoint: string): string;
  readRetained(text: string): string;
}

export const addon: Addon = createRequire(import.meta.url)("./toolscript.node");

/** The command, which is also each worker. */
export const PROGRAM = fileURLToPath(
  new URL(process.platform === "win32" ? "toolscript.exe" : "toolscript", import.meta.url),
);

/**
 * A paused script in the messages.
 *
 * Its `exec` call has the encrypted pause as its result. Two steps of our own follow, which no provider makes or sees. The
 * first has the nested calls that wait, so that the SDK asks about them. The second calls `exec` again to go on.
 */

import type { ModelMessage, ToolResultPart } from "ai";
import { OWN_TOOLS } from "./options.js";
import type { PauseCipher } from "./cipher.js";

type ModelOutput = ToolResultPart["output"];

/** The result of `exec` or `tool_search`. */
export interface ScriptOutput {
  /** What the model reads. */
  text: string;
  isError?: boolean;
  /** With `data` as base64. */
  media?: { mediaType: string; data: string }[];
  /** The call that ended the turn. */
  terminal?: { toolName: string; output: unknown };
  /** For a script that waits for approval, its encrypted state. */
  paused?: string;
}

/** @internal */
export interface Pause {
  journal: string;
  store: string;
  /** The `Conversation` object that `store` came from. */
  instance: string;
  /** The tools that the step had. */
  tools: string[];
  calls: WaitingCall[];
}

/** @internal */
export interface WaitingCall {
  id: string;
  tool: string;
  /** As JSON. */
  args: string;
}

/** @internal */
export interface PausedScript {
  /** The id of the model's own `exec` call. */
  id: string;
  /** The id of the call that is to go on with it. */
  resumeId: string;
  pause: Pause;
  /** The results that the messages have for its nested calls, by the calls' own ids. */
  results: Map<string, ModelOutput>;
}

const NESTED = "toolscript-call-";
const RESUME = /^toolscript-resume-(\d+)-/;

/** @internal */
export const nestedCallId = (id: string): string => NESTED + id;
/** @internal */
export const isNestedCall = (id: string): boolean => id.startsWith(NESTED);
/** @internal Whether a step of our own made this call. */
export const isOwnCall = (id: string): boolean => isNestedCall(id) || RESUME.test(id);

const scriptId = (id: string): string => id.replace(RESUME, "");

/** What is read of a message, be it the SDK's or a provider's. */
interface Message {
  role: string;
  content: string | readonly { type: string }[];
}

type Part = { type: string; toolCallId?: string; toolName?: string; output?: ModelOutput };

const partsOf = (message: Message): readonly Part[] => (typeof message.content === "string" ? [] : message.content);
const isOwnPart = (part: Part): boolean => isOwnCall(part.toolCallId ?? "");
const isScriptResult = (part: Part): boolean => part.type === "tool-result" && OWN_TOOLS.includes(part.toolName ?? "");

/** A user interface gives a result back as plain JSON, and not as `toModelOutput` made it. */
function scriptOutputOf({ output }: Part): ScriptOutput | undefined {
  const value = output?.type === "json" ? (output.value as Partial<ScriptOutput> | null) : undefined;
  return typeof value?.text === "string" ? (value as ScriptOutput) : undefined;
}

/** @internal */
export function toModelOutput(output: ScriptOutput): ModelOutput {
  return output.paused ? { type: "json", value: { text: output.text, paused: output.paused } } : forProvider(output);
}

function forProvider({ text, isError, media = [] }: ScriptOutput): ModelOutput {
  if (media.length === 0) return { type: isError ? "error-text" : "text", value: text };
  const files = media.map(
    ({ mediaType, data }) => ({ type: "file", mediaType, data: { type: "data", data } }) as const,
  );
  return { type: "content", value: [{ type: "text", text }, ...files] };
}

/** The parts since the model's last turn. There are none if the person has since said something else. */
function latestParts(messages: readonly Message[]): Part[] {
  const isOwn = (message: Message) => partsOf(message).some(isOwnPart);
  const lastTurn = messages.findLastIndex((message) => message.role === "assistant" && !isOwn(message));
  const since = messages.slice(lastTurn + 1);
  const lastFromUser = since.findLastIndex(({ role }) => role === "user");
  if (lastFromUser > since.findLastIndex(isOwn)) return [];
  return since.flatMap(partsOf);
}

/** @internal The scripts of the model's last turn that have yet to end. */
export function pausedScripts(messages: readonly ModelMessage[], cipher: PauseCipher): PausedScript[] {
  const parts = latestParts(messages);
  const latest = new Map(parts.filter(isScriptResult).map((part) => [scriptId(part.toolCallId!), part]));
  const nested = parts.filter((part) => isNestedCall(part.toolCallId ?? ""));
  const answered = nested.filter((part) => part.type === "tool-result");
  const results = new Map(answered.map((part) => [part.toolCallId!.slice(NESTED.length), part.output!]));
  const scripts: PausedScript[] = [];
  for (const [id, part] of latest) {
    const encrypted = scriptOutputOf(part)?.paused;
    if (!encrypted) continue;
    const round = Number(RESUME.exec(part.toolCallId!)?.[1] ?? 0) + 1;
    const pause = cipher.decrypt<Pause>(encrypted, part.toolCallId!);
    scripts.push({ id, resumeId: `toolscript-resume-${round}-${id}`, pause, results });
  }
  if (scripts.length === 0 && nested.length > 0 && nested.at(-1) === parts.findLast(isOwnPart)) {
    throw new Error(
      "a script's call was answered, but the script is not in these messages: keep the result of its `exec` call",
    );
  }
  return scripts;
}

/** @internal The conversation as if no script had paused: each `exec` call has its last result, and our steps are gone. */
export function withoutOwnSteps<M extends Message>(prompt: readonly M[]): M[] {
  const resumed = new Map<string, Part>();
  const restore = (part: Part): Part[] => {
    if (!isScriptResult(part)) return isOwnPart(part) ? [] : [part];
    const id = scriptId(part.toolCallId!);
    const last = resumed.get(id) ?? part;
    if (isOwnPart(part)) {
      resumed.set(id, last);
      return [];
    }
    resumed.delete(id);
    const output = scriptOutputOf(last);
    return [{ ...part, output: output ? forProvider(output) : last.output }];
  };
  // From the end, since a provider may use an id again in a later turn.
  const restored = prompt.toReversed().flatMap((message) => {
    if (!partsOf(message).some((part) => isOwnPart(part) || isScriptResult(part))) return [message];
    const content = partsOf(message).toReversed().flatMap(restore).toReversed();
    return content.length > 0 ? [{ ...message, content }] : [];
  });
  return restored.toReversed();
}

/** What `codeMode` is given. */

import type { generateText, ToolSet } from "ai";
import type { Report } from "../report.js";
import type { Runtime } from "../runtime.js";
import type { Traits } from "../tool.js";

export interface CodeModeOptions {
  /** By the name of the tool. `{ exposure: "direct" }` leaves a tool at top level. */
  traits?: Record<string, Omit<Traits, "needsApproval">>;
  /** Whether tools are found with `tool_search`. By default they are if there are over 20. */
  deferred?: boolean;
  /** One with other limits, instructions or an embedder. Any tools of its own are not offered. */
  runtime?: Runtime<any>;
  /** Calls with the same id share a store. Without one, a store lasts for one call and its pauses. */
  conversation?: string;
  /**
   * Encrypts a paused script. The default is `experimental_toolApprovalSecret`, then the variable `TOOLSCRIPT_SECRET`, and
   * then a random one, with which only this process can resume it.
   */
  secret?: string | Uint8Array;
  /** Gets each report, with its calls and what its tools threw. */
  onReport?: (report: Report) => void;
}

/** @internal */
export const OWN_TOOLS = ["exec", "tool_search"];

/** @internal */
export function isHidden({ traits }: CodeModeOptions, name: string): boolean {
  return traits?.[name]?.exposure === "hidden";
}

/** @internal */
export type SdkOptions = Parameters<typeof generateText<ToolSet>>[0];

/** Answers about a call, and the checkpoint of a run that waits for some. */

import { inspect } from "node:util";
import type { Call } from "./call.js";
import { addon } from "./native.js";
import { decode, encode } from "./values.js";

/**
 * `{ deny }` gives the script a reason. `{ replace }` runs the call with those arguments, which are validated again.
 * After `"later"` the run pauses when it can go no further.
 */
export type Approval = boolean | "later" | { deny: string } | { replace: unknown };

export type ApprovalHook = (call: Call) => Approval | PromiseLike<Approval>;

/** @internal The reason for a denial that gives none. */
export const NOT_APPROVED = "it was not approved";

/** @internal */
export function encodeApproval(approval: Approval): string {
  if (approval === true) return '"allow"';
  if (approval === false) return JSON.stringify({ deny: NOT_APPROVED });
  if (approval === "later") return '"later"';
  if (typeof approval === "object" && approval !== null) {
    if ("deny" in approval) return encode({ deny: String(approval.deny) }, "approval");
    if (approval.replace !== undefined) return encode({ replace: approval.replace }, "approval");
  }
  throw new TypeError(`an approval must be true, false, "later", { deny } or { replace }, not ${inspect(approval)}`);
}

/** A call whose approval was put off. */
export interface PendingCall {
  id: string;
  tool: string;
  args: any;
}

/** A paused run. It holds the script, and the arguments and results of its calls. */
export class Checkpoint {
  /** The calls that wait for a decision. */
  readonly pending: readonly PendingCall[];
  readonly #json: string;

  /** Reads what `toJSON` gave, or what Python or Rust wrote, in this release or an earlier one. */
  constructor(json: string) {
    this.pending = decode(addon.pendingCalls(json));
    this.#json = json;
  }

  /** Text, so that no storage changes a number in it. */
  toJSON(): string {
    return this.#json;
  }
}

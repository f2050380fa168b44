/** One call of a tool, and what the tool can give back. */

import { refuseUnknown } from "./values.js";

/** A call as its tool, or an approval hook, sees it. */
export interface Call {
  /** Unique, and the same after a resume, so it serves as an idempotency key. */
  readonly id: string;
  /** The tool's exact name. */
  readonly tool: string;
  /** They fit the tool's JSON Schema. */
  readonly args: any;
  readonly runId: string;
  /** The `id` that the top-level call was given. */
  readonly parentId: string | null;
  readonly needsApproval: boolean;
  readonly readOnly: boolean;
  /** Aborts when the call is no longer wanted. */
  readonly signal: AbortSignal;
  /** Tells the session's listeners how the call is getting on. */
  readonly progress: (message: string) => void;
}

/** An image or an audio clip for the model. */
export interface Media {
  mimeType: string;
  data: Uint8Array;
}

/** What a result asks of the host. */
export interface OutputOptions {
  /** It goes to the model, and never enters the script. */
  media?: readonly Media[];
  /** Ends the run and the model's turn. The script never sees this result. */
  terminateTurn?: boolean;
  /** The model to use from the next turn. An empty string asks for the default one. */
  modelOverride?: string;
}

/** A tool's value, with what the result asks of the host. */
export class Output {
  constructor(
    readonly value: unknown,
    readonly options: OutputOptions = {},
  ) {
    refuseUnknown(options, ["media", "terminateTurn", "modelOverride"], "Output");
    if (options.media?.some(({ data }) => !(data instanceof Uint8Array)))
      throw new TypeError("Output: a medium's data must be bytes");
  }
}

const ERROR_KINDS = ["failed", "invalid_arguments", "denied", "timeout", "too_large"] as const;

export type ErrorKind = (typeof ERROR_KINDS)[number];

/** Fails a call with this message. Any other error fails it too, with its name and message. */
export class ToolError extends Error {
  override name = "ToolError";
  /** The error's `data` in the script. */
  readonly data: unknown;
  readonly kind: ErrorKind;
  /** The call may have taken effect all the same, as after a lost connection. */
  readonly outcomeUnknown: boolean;

  constructor(
    message: string,
    options: { data?: unknown; kind?: ErrorKind; outcomeUnknown?: boolean; cause?: unknown } = {},
  ) {
    refuseUnknown(options, ["data", "kind", "outcomeUnknown", "cause"], "ToolError");
    const kind = options.kind ?? "failed";
    if (!ERROR_KINDS.includes(kind)) {
      throw new TypeError(`ToolError: the kind "${kind}" is not one of ${ERROR_KINDS.join(", ")}`);
    }
    super(message, options);
    this.data = options.data;
    this.kind = kind;
    this.outcomeUnknown = options.outcomeUnknown ?? false;
  }
}

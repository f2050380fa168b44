/** A Code Mode runtime: a model's JavaScript runs in a sandbox and calls your tools concurrently. */

export { Checkpoint, type Approval, type ApprovalHook, type PendingCall } from "./approval.js";
export { Output, ToolError, type Call, type Media } from "./call.js";
export type { Event, Events } from "./events.js";
export {
  messages,
  readRetained,
  type CallSummary,
  type Failure,
  type Provider,
  type Report,
  type Retained,
} from "./report.js";
export { Runtime, type Embedder, type Limits, type RuntimeOptions } from "./runtime.js";
export type { CallOptions, ExecOptions, Session, SessionOptions } from "./session.js";
export { tool, type JsonSchema, type StandardSchema, type Tool, type Tools, type Traits } from "./tool.js";

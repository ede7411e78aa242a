// The types of errors, which index.d.ts exports.

import type { Outcome } from "./index.js";

export class QdError extends Error {
  private constructor();
  code: ErrorCode;
  /** Which op of an `atomic`, or which of a put's `messages`, failed. */
  index?: number;
  /** Which queue was too full for a publish. */
  queue?: string;
  /** With `job_failed`: how the job ended. */
  outcome?: Exclude<Outcome, "acked"> | "dead";
}

/** The daemon's codes, and from `unreachable` on, the client's own. */
export type ErrorCode =
  | "bad_frame"
  | "bad_request"
  | "unknown_op"
  | "unsupported_version"
  | "too_large"
  | "not_found"
  | "lease_lost"
  | "flow_cancelled"
  | "queue_full"
  | "disk_full"
  | "unauthorized"
  | "forbidden"
  | "busy"
  | "not_leader"
  | "outcome_unknown"
  | "unreachable"
  | "closed"
  | "job_failed"
  | "result_lost"
  | "not_kept"
  | "timeout";

// The types of the operations that find out what is wrong, which index.d.ts exports.

import type { MessageData, State, Stats } from "./index.js";

export interface DiagnosisMethods {
  /** All of a queue's dead letters by cause, the largest group first. */
  errors(queue: string): Promise<Cause[]>;
  /** The ids of the messages that match, in lists that each suit one `redrive` or `purge`. */
  search(queue: string, state: State, match?: SearchMatch): AsyncGenerator<number[]>;
}

export interface DiagnosisOperations {
  attention(args: { queue?: string; max?: number }): {
    findings: Finding[];
    counts: Partial<Record<Finding["kind"], number>>;
  };
  /** The last hour, oldest first. */
  activity(args: { queue?: string }): { step_ms: number; points: Point[]; now_ms: number; since_ms?: number };
  ranking(args: Ranking): { queues: RankedQueue[]; total: number };
  /** Of a part of the dead letters. */
  errors(args: Part): Scanned & { errors: Cause[] };
  search(args: Part & { state: State; match?: SearchMatch; max?: number; previews?: boolean }): Scanned & {
    ids?: number[];
    /** With `previews`, in place of `ids`. */
    messages?: Preview[];
  };
  /** Pass the last name as `after` until a page is empty. */
  clients(args: { queue?: string; after?: string; max?: number }): { clients: ClientInfo[] };
  /** Newest first. Pass the last number as `before` until a page is empty. */
  audit(args: { queue?: string; before?: number; max?: number }): { events: AuditEvent[] };
}

export type Finding =
  | { kind: "disk"; full: boolean; free_bytes?: number; total_bytes?: number }
  | ({ kind: "no_consumer" } & Backlog)
  | { kind: "dead"; queue: string; dead: number }
  | ({
      kind: "old";
      reason: "paused" | "forwarding" | "concurrency" | "rate" | "tenants" | "groups" | "slow";
    } & Backlog)
  | ({ kind: "late_schedule"; reason: "queue_full" | "disk_full" | null } & Late)
  | { kind: "failed_flow"; flow: string; dead: number; waiting: number };

export type Point = Record<
  "at_ms" | "put" | "done" | "failed" | "dead" | "ready" | "oldest_ready_ms",
  number
>;

export interface Cause {
  /** The error with its varying parts replaced by placeholders. Empty for dead letters that have none. */
  cause: string;
  count: number;
  first_at_ms: number;
  last_at_ms: number;
  /** This and `error` are those of the latest, as a sample. */
  id: number;
  error: string | null;
}

/** A message must meet all that are given. */
export interface ScanMatch {
  group?: string;
  key?: string;
  tenant?: string;
  headers?: Record<string, string>;
  /** Part of the error. */
  error?: string;
}

export interface SearchMatch extends ScanMatch {
  cause?: string;
  /** Part of the error, in any letter case. */
  error_text?: string;
  /** Whole words of the error outside the frames of its stack, in any letter case. */
  error_words?: string;
  /** Part of the body, in any letter case. */
  text?: string;
}

export interface Preview extends Omit<MessageData, "body" | "result"> {
  size: number;
  /** The start of a body that is text. */
  preview?: string;
  result_size?: number;
  died_at_ms?: number;
}

export interface ClientInfo extends Identity {
  name: string;
  /** 0 if it holds leases and has gone. */
  connections: number;
  connected_at_ms: number | null;
  queues: { queue: string; waiting: number; leased: number; ids: number[]; deadline_at_ms: number | null }[];
  /** How many were left out of `queues`. */
  more_queues?: number;
}

export interface AuditEvent extends Identity {
  number: number;
  at_ms: number;
  /** An operation's name, or "start". */
  action: string;
  client?: string;
  queue?: string;
  count?: number;
  details?: Record<string, unknown>;
}

type Backlog = { queue: string; ready: number; oldest_ready_ms: number };
type Late = { queue: string; name: string; late_ms: number };
type Identity = { token_name: string | null; address: string | null };
type Rate = "put_per_s" | "done_per_s";
type RankedQueue = Stats & Record<Rate, number> & { name: string };
type Count = "ready" | "delayed" | "leased" | "dead" | "pending" | "tenants" | "bytes";
type Ranking = {
  order?: "name" | "oldest_ready_ms" | Count | Rate;
  reverse?: boolean;
  contains?: string;
  only?: "tenants" | "schedules" | "subscriptions";
  offset?: number;
  max?: number;
};
type Part = { queue: string; cursor?: string | null };
type Scanned = { scanned: number; cursor: string | null };

// Without this line, a declaration file exports its private types too.
export {};

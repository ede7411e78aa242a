// The types of schedules, which index.d.ts exports.

import type { PutOptions } from "./index.js";

export type ScheduleTerms = ScheduleOptions &
  ({ cron: string; tz?: string; every_ms?: never } | { every_ms: number; cron?: never; tz?: never });

export interface ScheduleOptions extends Pick<
  PutOptions,
  | "headers"
  | "priority"
  | "group"
  | "tenant"
  | "ttl_ms"
  | "keep_ms"
  | "max_attempts"
  | "backoff_ms"
  | "backoff_max_ms"
> {
  /** The first time of an interval. A `cron` has no time before it. */
  start_at_ms?: number;
  /** After downtime, fire the latest time (the default), or not even that if it is over a minute late. */
  missed?: "once" | "skip";
  /** With "skip", pass a time over while the last message is ready, delayed or leased. */
  overlap?: "allow" | "skip";
}

export interface SchedulesOptions {
  /** What their names begin with. */
  prefix?: string;
  /** With false, leave out `body` and `headers`. */
  bodies?: boolean;
}

export interface Schedule extends ScheduleOptions {
  queue: string;
  name: string;
  /** Unless `bodies` was false, the token may not consume, or it is `damaged`. */
  body?: string | Buffer;
  damaged?: true;
  cron?: string;
  every_ms?: number;
  tz: string;
  missed: NonNullable<ScheduleOptions["missed"]>;
  overlap: NonNullable<ScheduleOptions["overlap"]>;
  paused: boolean;
  /** Null if it has no further time. */
  next_at_ms: number | null;
  /** The `due_at_ms` and the id of its last message. */
  last_at_ms: number | null;
  last_id: number | null;
  skipped_total: number;
}

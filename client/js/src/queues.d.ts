// The types of queues and their tenants, which index.d.ts exports.

import type { State } from "./index.js";

export interface Settings {
  lease_ms: number;
  max_attempts: number;
  backoff_ms: number;
  backoff_max_ms: number;
  dedup_ms: number;
  ttl_ms: number;
  keep_ms: number;
  max_messages: number;
  max_bytes: number;
  concurrency: number;
  /** This and `tenant_rate_per_s` may be fractions. */
  rate_per_s: number;
  tenant_concurrency: number;
  tenant_rate_per_s: number;
  rate_burst: number;
  paused: boolean;
}

export interface TenantSettings extends Pick<Settings, "concurrency" | "rate_per_s" | "paused"> {
  /** How many deliveries its turn lasts, from 1 to 1,000. */
  weight: number;
}

export interface Tenant {
  name: string;
  ready: number;
  leased: number;
  oldest_ready_ms: number;
  paused: boolean;
  /** Only those that it was given. */
  settings: Partial<TenantSettings>;
  /** What keeps it from a delivery now. The queue's own limits do not show here. */
  held_by: "paused" | "hold" | "concurrency" | "rate" | null;
  /** Only during a hold. */
  hold_ends_at_ms?: number;
}

export interface Stats extends Record<
  State | "blocked" | "bytes" | "done_bytes" | "oldest_ready_ms" | TenantCount | ScheduleCount | TopicCount,
  number
> {
  /** Takes and pops that wait. */
  waiting: number;
  /** Messages in the state "waiting". */
  pending: number;
  [more: string]: unknown;
}

type TenantCount = "tenants" | "tenants_paused" | "tenants_on_hold" | "stopped";
type ScheduleCount = "schedules" | "schedules_paused" | "schedule_late_ms" | "schedule_skipped_total";
type TopicCount = "subscriptions" | "publish_skipped_total";

// Without this line, a declaration file exports its private types too.
export {};

// The types of topics, which index.d.ts exports.

import type { PutOptions } from "./index.js";

export interface PublishOptions extends PutOptions {
  /** Fail with `not_found` if no queue has subscribed. Default true. */
  must?: boolean;
}

/** It names only the queues that the token may monitor. */
export interface Published {
  /** The ids of each queue's copies. Where a key was held, the id is the holder's. */
  queues: Record<string, number[]>;
  /** The queues that were full, and went without. */
  skipped: string[];
}

export interface SubscribeOptions {
  /** Whether this queue, when full, refuses the whole publish (the default) or goes without. */
  when_full?: "refuse" | "skip";
}

export interface Subscription extends Required<SubscribeOptions> {
  queue: string;
  topic: string;
  skipped_total: number;
}

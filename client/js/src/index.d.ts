// The public surface. Arguments and results keep the names and units of docs/protocol.md.

/// <reference types="node" />

import { EventEmitter } from "node:events";
import type { DiagnosisMethods } from "./diagnosis.js";
import type { FlowMethods, JoinOptions } from "./flows.js";
import type { AnyJobs, JobId, JobMethods } from "./jobs.js";
import type { QdError } from "./errors.js";
import type {
  Body,
  Cancellation,
  Handler,
  IdOrKey,
  KeyOptions,
  Message,
  MessageInfo,
  NewMessage,
  PutOptions,
  Queues,
  RescheduleOptions,
  Stored,
  TakeOptions,
  WaitOptions,
} from "./messages.js";
import type { OperationMethods } from "./operations.js";
import type { Schedule, SchedulesOptions, ScheduleTerms } from "./schedules.js";
import type { Published, PublishOptions, SubscribeOptions, Subscription } from "./topics.js";

export * from "./diagnosis.js";
export * from "./errors.js";
export * from "./flows.js";
export * from "./forwarding.js";
export * from "./jobs.js";
export * from "./messages.js";
export * from "./operations.js";
export * from "./queues.js";
export * from "./schedules.js";
export * from "./shards.js";
export * from "./topics.js";
export * from "./worker.js";

/**
 * One connection, opened by the first call and again when lost. Any number of calls may be in flight.
 * `Jobs` is the application's table of job types, which checks `enqueue` and a worker's handlers.
 */
export class Client<Jobs = AnyJobs> extends EventEmitter<ClientEvents> {
  /** `url` defaults to QD_URL, and then to qd://127.0.0.1:7733. */
  constructor(url?: string, options?: ClientOptions);

  /** Store a message, and resolve to its id once it is on disk. */
  put(queue: string, body: Body, options?: PutOptions & KeyOptions & JoinOptions): Promise<number>;
  /** Store all of the bodies or none. */
  putMany(queue: string, bodies: readonly Body[], options?: PutOptions & JoinOptions): Promise<number[]>;
  /** Store all of the messages or none. Each has options of its own, which override `options`. */
  putMessages(
    queue: string,
    messages: readonly (NewMessage & JoinOptions)[],
    options?: PutOptions & Omit<KeyOptions, "key"> & JoinOptions,
  ): Promise<Stored>;
  /** Put a copy into every subscribed queue, or into none. */
  publish(topic: string, body: Body, options?: PublishOptions & KeyOptions): Promise<Published>;
  publishMany(topic: string, bodies: readonly Body[], options?: PublishOptions): Promise<Published>;
  publishMessages(
    topic: string,
    messages: readonly NewMessage[],
    options?: PublishOptions & Omit<KeyOptions, "key">,
  ): Promise<Published>;
  /** Have the queue get what is published from now on. In `topic`, `*` is a word and `#` any number. */
  subscribe(queue: string, topic: string, options?: SubscribeOptions): Promise<void>;
  /** End the subscription with just that pattern. False if there was none. */
  unsubscribe(queue: string, topic: string): Promise<boolean>;
  /** All of them, however many pages that takes. */
  subscriptions(queue?: string): Promise<Subscription[]>;
  /**
   * Have the daemon put this message at each time, and resolve to the next five, in Unix milliseconds.
   * It creates or replaces by queue and name. With the same timing, the next time and a pause stay.
   */
  schedule(queue: string, name: string, body: Body, terms: ScheduleTerms): Promise<number[]>;
  /** Remove a schedule, but not the messages that it has put. False if there was none. */
  unschedule(queue: string, name: string): Promise<boolean>;
  /** Fire a schedule now, even a paused one, and resolve to the message's id. Its next time stays. */
  trigger(queue: string, name: string): Promise<number>;
  /** Stop a schedule or, with `false`, resume it, and resolve to its next time. Those in a pause are skipped. */
  pauseSchedule(queue: string, name: string, paused?: boolean): Promise<number | null>;
  /** All of them, however many pages that takes. */
  schedules(queue?: string, options?: SchedulesOptions): Promise<Schedule[]>;
  /** Lease a message, if one is there within `wait_ms`. */
  take(queue: Queues, options?: TakeOptions): Promise<Message | undefined>;
  /** Lease up to `max` messages, under one lease. */
  takeMany(queue: Queues, max: number, options?: TakeOptions): Promise<Message[]>;
  /**
   * Handle messages one at a time until `signal` aborts, through any outage. The lease is extended while the handler runs.
   * Unless the handler settles the message itself, returning acks it and throwing nacks it.
   * What it returns is the result of a kept message or a flow's member: bytes as they are, and all else as JSON.
   */
  consume(queue: Queues, handler: Handler, options?: Omit<TakeOptions, "wait_ms">): Promise<void>;
  /** Take a message out of its queue. A leased one needs `force`. */
  cancel(queue: string, which: IdOrKey, options?: { force?: boolean }): Promise<Cancellation>;
  /** Give a ready or delayed message another time or priority. False if there is no such message. */
  reschedule(queue: string, which: IdOrKey, change: RescheduleOptions): Promise<boolean>;
  /** Read a message. With `wait_ms`, a kept one as soon as it is done or dead, or else after that long. */
  get(queue: string, which: IdOrKey, options?: WaitOptions): Promise<MessageInfo>;
  /**
   * Wait for a kept job to end, for at most `wait_ms` if given, and resolve to what its handler returned.
   * It rejects with the code `job_failed`, `result_lost`, `not_kept` or `timeout`.
   */
  result<Result = any>(
    queue: string,
    which: JobId<Result> | { key: string },
    options?: WaitOptions,
  ): Promise<Result>;
  /** End waits, let other calls finish, and disconnect. */
  close(): Promise<void>;
}

export interface Client<Jobs = AnyJobs>
  extends JobMethods<Jobs>, FlowMethods<Jobs>, DiagnosisMethods, OperationMethods {}

export interface ClientEvents {
  /** A daemon has accepted the client, for the first time or after an outage. */
  connected: [daemon: { address: string; log_id: string | undefined }];
  /** The connection is lost, or the first could not be made. Once for each outage, and not for `close`. */
  disconnected: [error: QdError];
}

export interface ClientOptions {
  /** Defaults to the one in `qd://TOKEN@host`, and then to QD_TOKEN. */
  token?: string;
  /** Names this client to the daemon's operators. */
  name?: string;
  /** How long a call may take beyond its `wait_ms`, reconnecting included. Default 30,000; at most 600,000. */
  timeout_ms?: number;
  /** How long a daemon may leave even pings unanswered. Default 3,000 with several addresses, else 10,000. */
  silence_ms?: number;
}

export interface CallOptions {
  timeout_ms?: number;
  /** The log of the lease that the call names. If the daemon serves another, it fails with `lease_lost`. */
  log_id?: string;
  /**
   * Ends the wait of a `take` or `pop`, which then resolves as usual: empty, unless a message beat the signal.
   * A `get` or a `flow` rejects with the signal's reason.
   */
  signal?: AbortSignal;
}

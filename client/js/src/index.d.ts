// The public surface. Arguments and results keep the names and units of docs/protocol.md.

/// <reference types="node" />

import { EventEmitter } from "node:events";
import type { Ended, FlowMethods, FlowOperations, JoinOptions, Member } from "./flows.js";
import type { Schedule, SchedulesOptions, ScheduleTerms } from "./schedules.js";
import type { Published, PublishOptions, SubscribeOptions, Subscription } from "./topics.js";

export * from "./flows.js";
export * from "./schedules.js";
export * from "./topics.js";

/** One connection, opened by the first call and again when lost. Any number of calls may be in flight. */
export class Client extends EventEmitter<ClientEvents> {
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
   * Handle messages one at a time until `signal` aborts. The lease is extended while the handler runs.
   * Unless the handler settles the message itself, returning acks it and throwing nacks it.
   * What it returns is the result of a kept message or a flow's member: bytes as they are, and all else as JSON.
   */
  consume(queue: Queues, handler: Handler, options?: Omit<TakeOptions, "wait_ms">): Promise<void>;
  /** Change one tenant's settings, and resolve to all that are in force for it. */
  call(op: "configure", args: TenantChange, options?: CallOptions): Promise<{ settings: TenantSettings }>;
  /** Any operation of the protocol. */
  call<Op extends keyof Operations>(op: Op, ...rest: CallArguments<Op>): Promise<ReturnType<Operations[Op]>>;
  /** End waits, let other calls finish, and disconnect. */
  close(): Promise<void>;
}

export interface Client extends FlowMethods {}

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

export interface PutOptions {
  headers?: Record<string, string>;
  delay_ms?: number;
  at_ms?: number;
  priority?: number;
  ttl_ms?: number;
  group?: string;
  /** Whose work it is. Tenants take turns, and each has limits of its own. */
  tenant?: string;
  dedup_ms?: number;
  /** How long it stays readable after its end. */
  keep_ms?: number;
  max_attempts?: number;
  backoff_ms?: number;
  backoff_max_ms?: number;
}

export interface KeyOptions {
  key?: string;
  /** Take the key over from the message that holds it, in place of being its duplicate. */
  replace?: boolean;
  /** With `replace`: be due no later than this after the first put of the series. */
  max_delay_ms?: number;
}

export interface NewMessage extends PutOptions, KeyOptions {
  body: Body;
}

export interface Stored {
  /** One for each message. */
  ids: number[];
  /** The positions whose key was held. Nothing was stored for them, and their id is the holder's. */
  duplicates: number[];
  /** The ids of the messages that the put ended. */
  replaced: number[];
}

/** What a copy carries over from an earlier message. */
export type Origin = { topic: string } | { schedule: string; due_at_ms: number };

export interface TakeOptions extends Pick<CallOptions, "signal"> {
  wait_ms?: number;
  lease_ms?: number;
  expire_on_close?: boolean;
}

export interface ReleaseOptions {
  delay_ms?: number;
  /** The queue delivers nothing else of its tenant either, until `delay_ms` is over. */
  hold_tenant?: boolean;
}

export interface MessageData {
  id: number;
  /** Of the type that was put. A done message lacks it if it does not fit one frame with the result. */
  body: string | Buffer;
  attempt: number;
  put_at_ms: number;
  headers?: Record<string, string>;
  priority?: number;
  group?: string;
  key?: string;
  tenant?: string;
  /** The name of the schedule that put it. */
  schedule?: string;
  /** The topic that it was published to. */
  topic?: string;
  /** The flow that it is a member of. */
  flow?: string;
  /** When it is or was due. Of a schedule's message that is not delayed: the time that it stands for. */
  due_at_ms?: number;
  error?: string;
  /** If its put gave them, until it is done. */
  max_attempts?: number;
  backoff_ms?: number;
  backoff_max_ms?: number;
  /** What its latest attempt last reported. */
  progress?: string;
  /** Of a leased message, in `peek`, `get` and `scan`. */
  holder?: string;
  deadline_at_ms?: number;
  /** In `scan`. */
  state?: State;
  /** The stored body failed its checksum, and `body` is empty. */
  damaged?: true;
  /** Only a message that has this or `flow` is kept, and has the fields below. */
  keep_ms?: number;
  taken_at_ms?: number;
  ended_at_ms?: number;
  outcome?: Outcome;
  /** Of the type that its ack gave. */
  result?: string | Buffer;
  /** It had a result, which is damaged on disk. */
  result_lost?: true;
  /** In `get`: the last ten failed attempts, oldest first. */
  failures?: Failure[];
}

export interface Failure {
  attempt: number;
  at_ms: number;
  holder: string;
  error: string | null;
}

export interface Lease {
  /** The log in which alone the lease and the ids hold. A daemon of version 0.1.0 tells none. */
  log_id?: string;
  queue: string;
  lease: number;
  lease_ms: number;
}

/** A leased message. */
export interface Message extends MessageData, Lease {
  headers: Record<string, string>;
  /** The body, parsed as JSON. */
  json(): any;
  /** The members of its flow that it waited for, with their results. */
  inputs(): AsyncIterableIterator<Member>;
  /** `result` is stored if the message is kept. After `disk_full`, an ack without one still works. */
  ack(result?: Body): Promise<void>;
  /** Spend the attempt. `error` is a string or whatever was thrown. */
  nack(options?: { error?: unknown; delay_ms?: number; dead?: boolean }): Promise<void>;
  /** Put it back without spending the attempt: in its old place, or to be due after `delay_ms`. */
  release(options?: ReleaseOptions): Promise<void>;
  /**
   * Replace it, in one step, by a fresh copy at the back of its queue, and resolve to the copy's id.
   * If it has a follow-up, that newer message takes the place of the copy. A member of a flow is refused.
   */
  requeue(options?: { delay_ms?: number }): Promise<number>;
  /** Store up to 1 KiB on how far the work is, for `get` to read. */
  report(progress: string): Promise<void>;
  /** Renew the lease, for every message that it holds; by default for its first length. */
  extend(lease_ms?: number): Promise<void>;
}

export class QdError extends Error {
  private constructor();
  code: ErrorCode;
  /** Which op of an `atomic`, or which of a put's `messages`, failed. */
  index?: number;
}

/** The daemon's codes, and the client's own `unreachable` and `closed`. */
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
  | "closed";

export type Body = string | Uint8Array;
/** With a list, the first queue that has a message serves. */
export type Queues = string | readonly string[];
export type Handler = (message: Message) => unknown;
export type State = "ready" | "delayed" | "waiting" | "leased" | "dead" | "done";
export type Outcome = "acked" | "cancelled" | "expired" | "replaced";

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

/** Each operation's arguments and result. The client itself sends `hello`, `abort` and `once`. */
export interface Operations extends FlowOperations {
  ping(args: {}): {};
  put(args: Queue & PutOptions & JoinOptions & Contents<JoinOptions> & { origin?: Origin; ended?: Ended }): {
    ids: number[];
    /** With `body`. */
    duplicate?: true;
    /** With `messages`. */
    duplicates?: number[];
    /** An id with `body`, and a list of them with `messages`. */
    replaced?: number | number[];
  };
  take(args: { queue: Queues; max?: number } & Omit<TakeOptions, "signal">): Messages & Partial<Lease>;
  pop(args: { queue: Queues; max?: number; wait_ms?: number }): Messages & Partial<Queue>;
  ack(args: Held & { result?: Body }): Count;
  nack(args: Held & { delay_ms?: number; error?: string; dead?: boolean }): Count;
  release(args: Held & ReleaseOptions): Count;
  extend(args: { lease: number; lease_ms: number }): { lease_ms: number };
  progress(args: { lease: number; id: number; value: string }): {};
  cancel(args: One & { force?: boolean; must?: boolean }): {
    cancelled: boolean;
    state: State | null;
    attempt: number | null;
    /** Whether a worker was ever handed the message. Only `cancelled` with `delivered === false` is an undo. */
    delivered?: boolean | null;
  };
  reschedule(
    args: One & { priority?: number } & ({ delay_ms: number } | { at_ms: number } | { priority: number }),
  ): {
    rescheduled: boolean;
    state: State | null;
  };
  atomic(args: { ops: readonly AtomicStep[] }): { results: ReturnType<Operations[AtomicOp]>[] };
  peek(args: Queue & { state?: State; offset?: number; max?: number }): Messages;
  scan(args: Queue & Scan): {
    messages: (Omit<MessageData, "body"> & Partial<MessageData>)[];
    cursor: number | null;
  };
  /** With `wait_ms`, a kept message as soon as it is done or dead, or else as it is after that long. */
  get(args: One & { wait_ms?: number }): { message: MessageData; state: State };
  insert(args: Queue & { offset: number; body: Body; headers?: Record<string, string> }): { ids: number[] };
  remove(args: Queue & { offset: number; max?: number }): Messages;
  purge(args: Queue & { state: Exclude<State, "leased"> | "all" }): Count;
  redrive(args: Queue & Which): Count;
  /** The queue's settings. `call` has a form of its own for a tenant's. */
  configure(args: Queue & { tenant?: never; settings?: Partial<Settings> }): { settings: Settings };
  delete(args: Queue): Count;
  stats(args: Partial<Queue>): Stats;
  queues(args: { prefix?: string; after?: string; max?: number }): { queues: (Stats & { name: string })[] };
  /** By name, a page may be short: pass the last name as `after` until one is empty. */
  tenants(args: Queue & { max?: number } & TenantOrder): { tenants: Tenant[] };
  schedule(args: Named & ScheduleTerms & { body: Body }): { next_at_ms: number | null; upcoming: number[] };
  unschedule(args: Named): Removed;
  trigger(args: Named): { ids: number[] };
  pause_schedule(args: Named & { paused: boolean }): { next_at_ms: number | null };
  schedules(args: Paged & SchedulesOptions): { schedules: Schedule[]; cursor: Cursor };
  publish(args: Topic & PublishOptions & Contents): Published;
  subscribe(args: Queue & Topic & SubscribeOptions): {};
  unsubscribe(args: Queue & Topic): Removed;
  subscriptions(args: Paged): { subscriptions: Subscription[]; cursor: Cursor };
  compact(args: {}): { reclaimed_bytes: number };
}

export type AtomicStep =
  | { [Op in AtomicOp]: readonly [Op, Arguments<Op>] }[AtomicOp]
  /** `after_ops` has the positions of earlier puts, whose messages it waits for. */
  | readonly ["put", Arguments<"put"> & { after_ops: readonly number[] }];

type AtomicOp = "put" | "publish" | "ack" | "nack" | "release" | "cancel";
type Arguments<Op extends keyof Operations> = Parameters<Operations[Op]>[0];
type CallArguments<Op extends keyof Operations> =
  {} extends Arguments<Op>
    ? [args?: Arguments<Op>, options?: CallOptions]
    : [args: Arguments<Op>, options?: CallOptions];
type Queue = { queue: string };
type Topic = { topic: string };
type Named = Queue & { name: string };
type Removed = { removed: boolean };
/** Pass it back unchanged until it is null. A page can be short or empty before that. */
type Cursor = string | null;
type Paged = Partial<Queue> & { cursor?: Cursor; max?: number };
type Contents<More = {}> =
  | ({ body: Body } & KeyOptions)
  | { bodies: readonly Body[] }
  | ({ messages: readonly (NewMessage & More)[] } & Omit<KeyOptions, "key">);
type One = Queue & ({ id: number } | { key: string });
type Which = { ids: readonly number[] } | { all: true };
type Held = { lease: number } & Which;
type Count = { count: number };
type Messages = { messages: MessageData[] };
type TenantCount = "tenants" | "tenants_paused" | "tenants_on_hold" | "stopped";
type ScheduleCount = "schedules" | "schedules_paused" | "schedule_late_ms" | "schedule_skipped_total";
type TopicCount = "subscriptions" | "publish_skipped_total";
type TenantOrder = { order?: "name"; after?: string } | { order: "ready"; after?: never };
type TenantChange = Queue & {
  tenant: string;
  settings?: Partial<TenantSettings>;
  /** Drop its own settings, before `settings` apply. */
  reset?: boolean;
  /** End the hold that a release with `hold_tenant` began. */
  lift_hold?: boolean;
};
type Scan = {
  state?: State;
  match?: { group?: string; key?: string; tenant?: string; headers?: Record<string, string>; error?: string };
  cursor?: number | null;
  max?: number;
  bodies?: boolean;
};

// Without this line, a declaration file exports its private types too.
export {};

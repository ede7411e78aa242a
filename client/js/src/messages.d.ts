// The types of messages, which index.d.ts exports.

import type { CallOptions, Member } from "./index.js";

export type Body = string | Uint8Array;
/** With a list, the first queue that has a message serves. */
export type Queues = string | readonly string[];
export type Handler = (message: Message) => unknown;
export type State = "ready" | "delayed" | "waiting" | "leased" | "dead" | "done";
export type Outcome = "acked" | "cancelled" | "expired" | "replaced";
/** A message's id, or the key that it was put with. */
export type IdOrKey = number | { key: string };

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

export interface WaitOptions {
  wait_ms?: number;
  /** Makes the call reject with the signal's reason. */
  signal?: AbortSignal;
}

export type RescheduleOptions = { priority?: number } & (
  { delay_ms: number } | { at_ms: number } | { priority: number }
);

export interface Cancellation {
  /** If so, the message is never delivered again. */
  cancelled: boolean;
  /** As the cancel found them, or null if there is no such message. */
  state: State | null;
  attempt: number | null;
  /** Whether a worker was ever handed the message. */
  delivered?: boolean | null;
  /** It is cancelled, and no worker ever had it. */
  undone: boolean;
}

export interface NackOptions {
  /** A string, or whatever was thrown. */
  error?: unknown;
  delay_ms?: number;
  dead?: boolean;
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
  /** Of a schedule's message that is delayed: the time that it stands for. */
  scheduled_at_ms?: number;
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
  /** In `scan` with `group_places`, once it has joined its group. The first has 0. */
  group_place?: number;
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

/** A message as `get` finds it. */
export interface MessageInfo extends MessageData {
  queue: string;
  state: State;
  headers: Record<string, string>;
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
  /** Spend the attempt. */
  nack(options?: NackOptions): Promise<void>;
  nack(error: Error | string, options?: Omit<NackOptions, "error">): Promise<void>;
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

// The types of a `take` with `forward` and a `put` with `receipt`, which index.d.ts exports.

import type { Lease, MessageData, NewMessage, Origin } from "./index.js";

export interface ForwardArguments {
  queue: string;
  /** The batch's holder, if this take makes it. */
  forward: string;
  max?: number;
  wait_ms?: number;
  lease_ms?: never;
  expire_on_close?: never;
}

/** A queue's outgoing batch. It is held until it is acked or released, whatever becomes of the take. */
export interface OutgoingBatch extends Partial<Lease> {
  /** Of the take that made it. */
  holder?: string;
  messages: OutgoingMessage[];
}

export interface OutgoingMessage extends MessageData {
  /** It rises through the batch, and never changes while that is held. */
  number: number;
  /** What a put needs beside `body` and `headers` to copy it now, or null if it has expired. */
  options: Omit<CopiedMessage, "body" | "headers"> | null;
}

export interface CopiedMessage extends NewMessage {
  origin?: Origin;
}

/** Names a part of an outgoing batch, so that its destination stores it once. */
export interface Receipt {
  /** The source's log and queue. */
  source: string;
  /** A random integer of the run that made the batch. */
  forwarder: number;
  /** The batch's lease. */
  batch: number;
  /** The numbers of the part's first and last message. */
  first: number;
  last: number;
}

export type StandingReceipt = Pick<Receipt, "forwarder" | "batch" | "last">;

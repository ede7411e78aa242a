// The types of the worker, which index.d.ts exports.

import type { EventEmitter } from "node:events";
import type { AddOptions, Body, Client, FlowStep, Member, MessageData, Queues } from "./index.js";
import type { AnyJobs, AsJson, JobArguments, JobData, JobResult, JobType, VersionArgument } from "./jobs.js";

/** Takes the jobs of some queues, and runs the handler of each one's type and version. */
export class Worker<Jobs = AnyJobs> extends EventEmitter<WorkerEvents> {
  /** Several queues are served in turn. */
  constructor(client: Client<Jobs>, queues: Queues, options?: WorkerOptions);

  /** Register a handler. What it returns is the job's result, and what it throws fails the attempt. */
  job<
    Type extends JobType<Jobs>,
    Version extends number = 1,
    Given extends keyof HandlerOptions | "version" = never,
  >(
    type: Type,
    handler: NoInfer<
      JobHandler<Decoded<JobData<Jobs, Type, Version>, Given>, JobResult<Jobs, Type, Version>, Jobs>
    >,
    ...options: VersionArgument<
      Jobs,
      Type,
      Version,
      HandlerOptions<NoInfer<JobData<Jobs, Type, Version>>> & { [Name in Given]?: unknown }
    >
  ): this;

  /** Serve until `signal` aborts. It sits out outages, and rejects with an error that cannot heal. */
  run(options?: RunOptions): Promise<void>;
}

export interface WorkerOptions {
  /** Jobs at a time. Default 1. */
  concurrency?: number;
  /** For handlers that set none. Default one hour; `Infinity` is no limit. */
  time_limit_ms?: number;
  /** How long a stop waits for running jobs. Default 25,000; `Infinity` is no limit. */
  grace_ms?: number;
  /** How soon a dead worker's jobs run again. It does not limit a job. Defaults to the queue's. */
  lease_ms?: number;
}

export interface HandlerOptions<Data = any> {
  /** Defaults to the worker's. */
  time_limit_ms?: number;
  /** Turns the body into `job.data`, in place of parsing it as JSON. If it throws, the job is dead. */
  decode?: (body: Buffer) => Data | PromiseLike<Data>;
}

export interface RunOptions {
  /** Stops the taking, and gives running jobs `grace_ms` to finish. */
  signal?: AbortSignal;
  /** Also end once no job is running, and none is left to wait for. */
  burst?: boolean;
}

export type JobHandler<Data = any, Result = unknown, Jobs = AnyJobs> = (
  job: Job<Data, Jobs>,
) => Result | PromiseLike<Result>;

/** One delivery, as its handler sees it. */
export interface Job<Data = any, Jobs = AnyJobs> extends Readonly<
  Pick<MessageData, "id" | "attempt" | "group" | "key" | "tenant" | "schedule" | "topic" | "due_at_ms">
> {
  readonly data: Data;
  /** Empty for a message that is not a job, which only a listener sees. */
  readonly type: string;
  readonly version: number;
  readonly queue: string;
  /** The log in which `id` names this job. */
  readonly log_id: string | undefined;
  readonly headers: Readonly<Record<string, string>>;
  /** Aborts when the work is no longer wanted. Whatever the handler then returns or throws is dropped. */
  readonly signal: JobSignal;
  /** The flow that it is a member of, and can add to. */
  readonly flow: JobFlow<Jobs> | undefined;
  /** Say how far the work is: a string as it is, and else as JSON. It neither waits nor throws. */
  report(progress: unknown): void;
  /** The members of its flow that it has waited for, in the order named. */
  inputs(): AsyncIterableIterator<Member>;
  /** The result of each input. One that has none throws, and is never passed over. */
  results<Result = any>(): AsyncIterableIterator<Result>;
}

export interface JobSignal extends AbortSignal {
  readonly reason: StopReason | undefined;
}

export interface StopReason extends Error {
  name: "AbortError";
  code: "time_limit" | "shutdown" | "cancelled" | "lease_lost";
}

/** What a job adds is stored in one commit with its ack, or not at all. So the steps get no `id`. */
export interface JobFlow<Jobs = AnyJobs> {
  readonly name: string;
  add(queue: string, body: Body, options?: AddOptions): FlowStep;
  enqueue<Type extends JobType<Jobs>, Version extends number = 1>(
    queue: string,
    type: Type,
    ...rest: JobArguments<Jobs, Type, Version, AddOptions>
  ): FlowStep;
}

/** Throw to fail this attempt and run again after `delay_ms`, or else after the queue's backoff. */
export class Retry extends Error {
  constructor(reason?: string, options?: { delay_ms?: number; cause?: unknown });
  readonly delay_ms: number | undefined;
}

/** Throw to run again after `delay_ms`. It is no failure, and spends no attempt. */
export class Snooze extends Error {
  /** With `hold_tenant`, the other jobs of its tenant in this queue wait as long, in every worker. */
  constructor(delay_ms: number, options?: { hold_tenant?: boolean });
  readonly delay_ms: number;
  readonly hold_tenant: boolean;
}

/** Throw where no retry can help: the job is dead at once, with this reason. */
export class GiveUp extends Error {
  constructor(reason?: string, options?: { cause?: unknown });
}

export type JobOutcome =
  | "done"
  | "failed"
  | "retry"
  | "snoozed"
  | "dead"
  | "timed_out"
  | "released"
  | "cancelled"
  | "replaced"
  | "lease_lost";

/** How an attempt ended. */
export interface JobEnding {
  outcome: JobOutcome;
  duration_ms: number;
  /** In one line. A `done` has one only if its result is lost. */
  reason?: string;
  /** What the handler returned, if it is `done`. */
  result?: unknown;
  /** What the handler threw. */
  error?: unknown;
}

/** Each outcome is an event, emitted once the daemon has recorded it. `ended` follows every one of them. */
export interface WorkerEvents extends Record<JobOutcome | "ended", [job: Job<unknown>, ending: JobEnding]> {
  started: [job: Job<unknown>];
  /** As often as it is sent to the daemon. */
  progress: [job: Job<unknown>, progress: unknown];
  connected: [daemon: { address: string; log_id: string | undefined }];
  disconnected: [error: Error];
  /** Trouble that the worker outlives, such as a full disk or a listener that threw. */
  warning: [warning: Error];
}

/** `Given` has the names of a handler's options. Only a `decode` can bring back what JSON has changed. */
type Decoded<Data, Given> = "decode" extends Given ? Data : AsJson<Data>;

// Without this line, a declaration file exports its private types too.
export {};

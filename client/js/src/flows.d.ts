// The types of flows, which index.d.ts exports.

import type {
  AnyJobs,
  Body,
  JobFlow,
  KeyOptions,
  MessageData,
  Outcome,
  PutOptions,
  State,
  WaitOptions,
} from "./index.js";

/** The methods of `Client` for flows. Its iterators read a page at a time. */
export interface FlowMethods<Jobs = AnyJobs> {
  /** Begin a flow, whose name is `prefix` with a random ending. */
  newFlow(prefix: string): Flow<Jobs>;
  /** How a flow stands: now, or with `wait_ms`, as soon as it is not running or after that long. */
  flow(name: string, options?: FlowWaitOptions): Promise<FlowSummary>;
  /** By name. */
  flows(options?: FlowsOptions): AsyncIterableIterator<FlowSummary>;
  /** By id. */
  flowMembers(name: string, options?: MembersOptions): AsyncIterableIterator<Member>;
  /** The members that a message waits or waited for, with their results, in the order named. */
  inputs(queue: string, id: number): AsyncIterableIterator<Member>;
  /** Cancel the members that are not done, refuse new ones, and resolve to how many were cancelled. */
  cancelFlow(name: string, options?: CancelFlowOptions): Promise<number>;
  /** Make its dead members ready, so that it resumes where it stopped, and resolve to how many. */
  redriveFlow(name: string): Promise<number>;
}

/** A graph to build, store and follow. `client.newFlow` makes one. */
export interface Flow<Jobs = AnyJobs> {
  readonly name: string;
  /** Plan a member. Nothing is sent before `submit`. */
  add(queue: string, body: Body, options?: AddOptions): FlowStep;
  /** Plan a member that is a job, as `client.enqueue` would put it. */
  enqueue: JobFlow<Jobs>["enqueue"];
  /**
   * Store the members: all or none if they fit one request, and else in parts, with the final steps last.
   * A second call sends nothing, and settles as the first did.
   */
  submit(): Promise<void>;
  /** Resolve once it is not running, or with `wait_ms`, as it is after that long at the latest. */
  wait(options?: FlowWaitOptions): Promise<FlowSummary>;
  /** As `client.cancelFlow`. Use it after a `submit` that failed between two parts. */
  cancel(options?: CancelFlowOptions): Promise<number>;
  /** As `client.redriveFlow`. */
  redrive(): Promise<number>;
}

export interface FlowStep {
  readonly queue: string;
  /** Once it is stored. */
  readonly id: number | undefined;
}

export interface AddOptions extends PutOptions, Pick<KeyOptions, "key">, Pick<JoinOptions, "needs"> {
  /** Steps of the same flow to wait for, or "flow" for all of its work. */
  after?: readonly FlowStep[] | "flow";
}

/** The options of a put that make it a member. */
export interface JoinOptions {
  flow?: string;
  /** The ids of members to wait for, or "flow" for all of its work. */
  after?: readonly number[] | "flow";
  /** Whether each of those must be acked (the default), or may end in any way, or be dead. */
  needs?: "success" | "end";
  /** For a flow that is sent in parts: true with the first, and false with the last. */
  more?: boolean;
}

/** For a copy of a member that has ended, as in an import. It is never delivered. */
export interface Ended {
  outcome: Outcome | "dead";
  result?: Body;
  error?: string;
}

export type FlowWaitOptions = WaitOptions;

export interface CancelFlowOptions {
  /** Cancel leased members too. */
  force?: boolean;
}

export interface FlowsOptions {
  status?: FlowStatus;
  /** What their names begin with. */
  prefix?: string;
  /** Only those that have a member there. */
  queue?: string;
}

export interface MembersOptions {
  state?: State | "acked" | "cancelled";
  /** Only those in this queue. */
  queue?: string;
}

export type FlowStatus = "running" | "failed" | "cancelled" | "done";

export interface FlowSummary {
  name: string;
  status: FlowStatus;
  /** `cancelled` is every end but an ack. */
  counts: Record<"total" | Exclude<State, "done"> | "acked" | "cancelled", number>;
  started_at_ms: number;
  /** While its last part is missing. */
  more?: true;
}

/** A member as a listing has it. `get` has its body and headers. */
export interface Member
  extends
    Omit<JoinOptions, "flow">,
    Pick<MessageData, "id" | "outcome" | "result" | "result_lost" | "error" | "progress">,
    Partial<Pick<MessageData, "attempt" | "taken_at_ms" | "ended_at_ms">> {
  queue: string;
  state: State;
}

export interface FlowOperations {
  /** With `wait_ms`, as soon as it is not running, or else as it is after that long. */
  flow(args: FlowArguments & { view?: "previews" }): Standing & Page;
  /** Pass the last name as `after` until a page is empty. */
  flows(args: FlowsOptions & { after?: string; max?: number }): { flows: FlowSummary[] };
  inputs(args: { queue: string; id: number } & Paged): Page;
  cancel_flow(args: { name: string } & CancelFlowOptions): { count: number };
}

export type FlowSpans = Standing & { spans: MemberSpan[]; cursor: number | null };
export type FlowSteps = Standing & { steps: FoldedStep[]; partial?: true };

/** Members that are alike, and have consecutive ids from `id` on. */
export interface MemberSpan extends Pick<Member, "id" | "queue" | "state" | "outcome"> {
  count: number;
}

/** The members of one queue from `id` to `last_id`. */
export interface FoldedStep {
  queue: string;
  id: number;
  last_id: number;
  counts: Partial<Omit<FlowSummary["counts"], "total">>;
  /** The positions in `steps` of those in which its members have inputs. */
  after: number[];
  after_flow?: true;
  final?: true;
}

export type FlowArguments = { name: string; wait_ms?: number; last_id?: number } & MembersOptions & Paged;

type Standing = Omit<FlowSummary, "name">;
type Paged = { cursor?: number | null; max?: number };
type Page = { messages: Member[]; cursor: number | null };

// Without this line, a declaration file exports its private types too.
export {};

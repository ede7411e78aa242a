// The types of `call` and `atomic`, which index.d.ts exports.

import type {
  Body,
  CallOptions,
  Cancellation,
  CopiedMessage,
  DiagnosisOperations,
  Ended,
  FlowArguments,
  FlowOperations,
  FlowSpans,
  FlowSteps,
  ForwardArguments,
  JoinOptions,
  KeyOptions,
  Lease,
  Message,
  MessageData,
  NackOptions,
  NewMessage,
  Origin,
  OutgoingBatch,
  Published,
  PublishOptions,
  PutOptions,
  Preview,
  Queues,
  Receipt,
  ReleaseOptions,
  RescheduleOptions,
  ScanMatch,
  Schedule,
  SchedulesOptions,
  ScheduleTerms,
  Settings,
  StandingReceipt,
  State,
  Stats,
  SubscribeOptions,
  Subscription,
  TakeOptions,
  Tenant,
  TenantSettings,
} from "./index.js";

/** The methods of `Client` that take operations by name. */
export interface OperationMethods {
  /** Change one tenant's settings, and resolve to all that are in force for it. */
  call(op: "configure", args: TenantChange, options?: CallOptions): Promise<{ settings: TenantSettings }>;
  /** A message with the sizes of its body and its result in their place. */
  call(
    op: "get",
    args: Get & { bodies: false },
    options?: CallOptions,
  ): Promise<Got<Omit<Preview, "preview">>>;
  call(op: "flow", args: FlowArguments & { view: "spans" }, options?: CallOptions): Promise<FlowSpans>;
  call(op: "flow", args: { name: string; view: "steps" }, options?: CallOptions): Promise<FlowSteps>;
  /** The queue's outgoing batch, which is made if there is none. */
  call(op: "take", args: ForwardArguments, options?: CallOptions): Promise<OutgoingBatch>;
  /** Store a part of an outgoing batch, unless the result has a `receipt` that stands against it. */
  call(
    op: "put",
    args: Queue & PutOptions & { messages: readonly CopiedMessage[]; receipt: Receipt },
    options?: CallOptions,
  ): Promise<{ ids: number[]; duplicates?: number[]; replaced?: number[]; receipt?: StandingReceipt }>;
  /** Any operation of the protocol. */
  call<Op extends keyof Operations>(op: Op, ...rest: CallArguments<Op>): Promise<ReturnType<Operations[Op]>>;
  /** Carry out all of the steps or none, even through a crash, and resolve to the result of each. */
  atomic<const Steps extends readonly (AtomicStep | MessageStep)[]>(
    steps: Steps,
    options?: Omit<CallOptions, "signal">,
  ): Promise<{ -readonly [At in keyof Steps]: ReturnType<Operations[Steps[At][0]]> }>;
}

/** Each operation's arguments and result. The client itself sends `hello`, `abort` and `once`. */
export interface Operations extends FlowOperations, DiagnosisOperations {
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
  ack(args: Held & { result?: Body; more?: boolean }): Count;
  nack(args: Held & { delay_ms?: number; error?: string; dead?: boolean }): Count;
  release(args: Held & ReleaseOptions): Count;
  extend(args: { lease: number; lease_ms: number }): { lease_ms: number };
  progress(args: { lease: number; id: number; value: string }): {};
  cancel(args: One & { force?: boolean; must?: boolean }): Omit<Cancellation, "undone">;
  reschedule(args: One & RescheduleOptions): { rescheduled: boolean; state: State | null };
  atomic(args: { ops: readonly AtomicStep[] }): { results: ReturnType<Operations[AtomicOp]>[] };
  peek(args: Queue & { state?: State; offset?: number; max?: number }): Messages;
  scan(args: Queue & Scan): {
    messages: (Omit<MessageData, "body"> & Partial<MessageData>)[];
    cursor: number | null;
  };
  /** With `wait_ms`, a kept message as soon as it is done or dead, or else as it is after that long. */
  get(args: Get & { bodies?: true }): Got<MessageData>;
  insert(args: Queue & { offset: number; body: Body; headers?: Record<string, string> }): { ids: number[] };
  remove(args: Queue & { offset: number; max?: number }): Messages;
  purge(args: Queue & { state: Exclude<State, "leased"> | "all"; ids?: readonly number[] }): Count;
  redrive(args: Queue & Which): Count;
  /** The queue's settings. `call` has a form of its own for a tenant's. */
  configure(args: Queue & { tenant?: never; settings?: Partial<Settings> }): { settings: Settings };
  delete(args: Queue): Count;
  stats(args: Partial<Queue>): Stats;
  queues(args: { prefix?: string; after?: string; max?: number }): { queues: (Stats & { name: string })[] };
  /** By name, a page may be short: pass the last name as `after` until one is empty. */
  tenants(args: Queue & { contains?: string; max?: number } & TenantOrder): { tenants: Tenant[] };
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

/** A step that settles a message. It reaches no log but the message's own. */
export type MessageStep =
  | readonly ["ack", Message, { result?: Body }?]
  | readonly ["nack", Message, NackOptions?]
  | readonly ["release", Message, ReleaseOptions?];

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
type Get = One & { wait_ms?: number };
type Got<Shown> = { message: Shown; state: State };
type Which = { ids: readonly number[] } | { all: true };
type Held = { lease: number } & Which;
type Count = { count: number };
type Messages = { messages: MessageData[] };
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
  match?: ScanMatch;
  cursor?: number | null;
  max?: number;
  bodies?: boolean;
  group_places?: boolean;
};

// Without this line, a declaration file exports its private types too.
export {};

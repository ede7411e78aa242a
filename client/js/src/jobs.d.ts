// The types of jobs, which index.d.ts exports. `Jobs` is the application's own table of its job types:
//
//   interface Jobs {
//     mail: { data: { to: string } };
//     resize: { version: 1; data: string } | { version: 2; data: { url: string }; result: number };
//   }

import type { JoinOptions, KeyOptions, PutOptions } from "./index.js";

/** The `Jobs` of a client that was given none: any type, in any version, with any data. */
export type AnyJobs = Record<string, { version: number; data: any; result: any }>;

/** The methods of `Client` for jobs. */
export interface JobMethods<Jobs = AnyJobs> {
  /** Put a job with `data` as JSON, and resolve to its id once it is on disk. */
  enqueue<Type extends JobType<Jobs>, Version extends number = 1>(
    queue: string,
    type: Type,
    ...rest: JobArguments<Jobs, Type, Version, EnqueueOptions>
  ): Promise<JobId<StoredResult<JobResult<Jobs, Type, Version>>>>;
  /** A job as a message, for `putMessages`, `publishMessages`, `atomic` or a schedule. Nothing is sent. */
  jobMessage<Type extends JobType<Jobs>, Version extends number = 1>(
    type: Type,
    ...rest: JobArguments<Jobs, Type, Version, EnqueueOptions>
  ): JobMessage;
  /** Only for the compiler, which would else let a client pass for one with another table. */
  readonly [table]?: string extends keyof Jobs ? any : Jobs;
}

/** The headers that make a message a job, for a body that is not JSON. */
export function jobHeaders(type: string, version?: number): Record<string, string>;

export type EnqueueOptions = PutOptions & KeyOptions & JoinOptions;

/** It also has the options that it was given. */
export interface JobMessage {
  body: string;
  headers: Record<string, string>;
}

/** A message's id, with which the compiler remembers what the job returns. */
export type JobId<Result = any> = number & { readonly [returns]?: Result };

export type JobType<Jobs> = keyof Jobs & string;
// Both are `any` for a version that the type lacks, so that the compiler's error is about the version.
export type JobData<Jobs, Type extends keyof Jobs, Version = 1> =
  Version extends VersionOf<Jobs[Type]>
    ? Field<InVersion<Jobs[Type], Version>, "data", null | undefined>
    : any;
export type JobResult<Jobs, Type extends keyof Jobs, Version = 1> =
  Version extends VersionOf<Jobs[Type]> ? Field<InVersion<Jobs[Type], Version>, "result", unknown> : any;

/** What is left of a value after its way through JSON: a `Date` is a string. */
export type AsJson<Value> = Value extends Json
  ? Value
  : unknown extends Value
    ? Value
    : Value extends { toJSON(): infer Written }
      ? Written
      : { [Key in keyof Value]: AsJson<Value[Key]> };

/** `options` with a `version`, which may be left out only if it is 1 and the type has that version. */
export type VersionArgument<Jobs, Type extends keyof Jobs, Version, Options> =
  1 extends VersionOf<Jobs[Type]>
    ? [options?: Options & { version?: OneOf<Version, VersionOf<Jobs[Type]>> }]
    : [options: Options & { version: OneOf<Version, VersionOf<Jobs[Type]>> }];

/** What follows a job's type in a call that makes one. */
export type JobArguments<Jobs, Type extends keyof Jobs, Version, Options> =
  | [data: JobData<Jobs, Type, Version>, ...VersionArgument<Jobs, Type, Version, Options>]
  | (1 extends VersionOf<Jobs[Type]> ? (undefined extends JobData<Jobs, Type> ? [] : never) : never);

declare const returns: unique symbol;
declare const table: unique symbol;
type Json = string | number | boolean | null | undefined | readonly Json[] | { [key: string]: Json };
type StoredResult<Result> = Result extends Uint8Array ? Buffer : AsJson<Result>;
type OneOf<Given, Allowed> = Given extends Allowed ? Given : Allowed;
type VersionOf<Spec> = Field<Spec, "version", 1>;
type InVersion<Spec, Version> = Spec extends unknown
  ? Version extends VersionOf<Spec>
    ? Spec
    : never
  : never;
type Field<Spec, Name, Otherwise> = Spec extends unknown
  ? Name extends keyof Spec
    ? Spec[Name]
    : Otherwise
  : never;

// Without this line, a declaration file exports its private types too.
export {};

// The types of several logs, which index.d.ts exports.

import type { AnyJobs, Client, ClientOptions } from "./index.js";

/** Each log's URL by its name. An undefined one, as of an unset variable, is refused and never means QD_URL. */
export type ShardUrls =
  Readonly<Record<string, string | undefined>> | ReadonlyMap<string, string | undefined>;

/** A client for each of several logs, made with `options`. Each connects at its first call. */
export class Shards<Jobs = AnyJobs> {
  constructor(urls: ShardUrls, options?: ClientOptions);

  /** Each shard's client by name, for what concerns them all, such as configuring a queue. */
  readonly clients: Readonly<Record<string, Client<Jobs>>>;
  /** The shard that has this key. It depends on the names alone, and is the same in every language. */
  nameFor(key: string): string;
  /** The client of the shard that has this key, whether or not that shard is up. */
  clientFor(key: string): Client<Jobs>;
  /** Close every client. */
  close(): Promise<void>;
}

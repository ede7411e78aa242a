// Several logs: the rule that gives each key to one of them. The daemons know nothing of it.

"use strict";

const { createHash } = require("node:crypto");
const { isMap } = require("node:util").types;
const { parseUrl } = require("./address.js");
const { Client } = require("./client.js");

/** @import * as qd from "./index.js" */

/**
 * Node would hash a lone surrogate as U+FFFD, where other languages refuse it.
 * @type {(what: string, text: unknown) => void}
 */
function checkText(what, text) {
  if (typeof text !== "string") throw new TypeError(`${what} must be a string, not ${typeof text}`);
  if (!text.isWellFormed()) throw new TypeError(`${what} has a lone surrogate, which UTF-8 cannot carry`);
}

/** @type {(name: string, url: unknown, options?: qd.ClientOptions) => Client} */
function clientOf(name, url, options) {
  checkText("a shard's name", name);
  if (name.includes("://")) {
    // Not quoted, since it may hold a token.
    throw new TypeError("a shard's name is a URL; give { name: url }, with a name that outlasts a move");
  }
  // A client would turn to QD_URL, and so put this shard's keys on some other log.
  if (typeof url !== "string" || !url.trim()) throw new TypeError(`shard "${name}" needs a URL, as a string`);
  try {
    parseUrl(url);
  } catch (error) {
    throw new TypeError(`shard "${name}": ${/** @type {Error} */ (error).message}`, { cause: error });
  }
  return new Client(url, options);
}

/** @implements {qd.Shards} */
class Shards {
  #names;

  /**
   * @param {qd.ShardUrls} urls
   * @param {qd.ClientOptions} [options]
   */
  constructor(urls, options) {
    // The names of a list would be its positions, which shift when a shard is retired.
    if (typeof urls !== "object" || urls === null || Array.isArray(urls)) {
      throw new TypeError("give the shards as { name: url }");
    }
    const entries = isMap(urls) ? [...urls] : Object.entries(urls);
    if (entries.length === 0) throw new TypeError("give at least one shard, as { name: url }");
    /** @type {Record<string, Client>} Without a prototype, so that any name is a plain key. */
    const clients = Object.create(null);
    for (const [name, url] of entries) clients[name] = clientOf(name, url, options);
    this.clients = Object.freeze(clients);
    this.#names = Object.keys(clients);
  }

  /** @type {qd.Shards["nameFor"]} */
  nameFor(key) {
    checkText("a key", key);
    const digests = this.#names.map((name) => createHash("sha256").update(`${name}\0${key}`).digest("hex"));
    const greatest = digests.reduce((one, other) => (other > one ? other : one));
    return this.#names[digests.indexOf(greatest)];
  }

  /** @type {qd.Shards["clientFor"]} */
  clientFor(key) {
    return this.clients[this.nameFor(key)];
  }

  async close() {
    await Promise.all(Object.values(this.clients).map((client) => client.close()));
  }
}

module.exports = { Shards };

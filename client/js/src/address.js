// From a URL to sockets.

"use strict";

const { readFileSync } = require("node:fs");
const net = require("node:net");
const { homedir } = require("node:os");
const { unescape } = require("node:querystring");
const tls = require("node:tls");

const DEFAULT_HOST = "127.0.0.1";
const DEFAULT_PORT = 7733;
const TLS_FILES = ["ca", "cert", "key"];
const FORMS = "qd://host:port, qd://a:port,b:port, qds://host:port?ca=FILE or qd+unix:///path";

/**
 * @typedef {{ name: string } & ({ host: string, port: number } | { path: string })} Address
 * @typedef {{ ca?: string, cert?: string, key?: string }} TlsFiles
 */

/**
 * The message leaves the URL out, since it may hold a token.
 * @param {string} problem
 */
function badUrl(problem) {
  return new TypeError(`bad qd URL: ${problem}; write ${FORMS}`);
}

/**
 * @param {string} text `host`, `host:port` or `[IPv6]:port`
 * @returns {Address | undefined}
 */
function parseAddress(text) {
  const [, ipv6, hostname, digits] = /^(?:\[(.+)\]|([^\s:@/[\]]+))?(?::(\d+))?$/.exec(text.trim()) ?? [];
  const host = hostname?.toLowerCase() ?? ipv6 ?? (digits && DEFAULT_HOST);
  const port = Number(digits ?? DEFAULT_PORT);
  if (!host || (ipv6 && !net.isIPv6(ipv6)) || port < 1 || port > 65535) return undefined;
  return { name: ipv6 ? `[${host}]:${port}` : `${host}:${port}`, host, port };
}

/**
 * No shell expands a `~` inside a URL.
 * @param {string} path
 */
function expandHome(path) {
  return path.startsWith("~/") ? homedir() + path.slice(1) : path;
}

/**
 * @param {string} scheme
 * @param {string} query
 * @returns {TlsFiles}
 */
function parseFiles(scheme, query) {
  // In a file's name, a plus is a plus.
  const files = Object.fromEntries(new URLSearchParams(query.replaceAll("+", "%2B")));
  for (const [name, file] of Object.entries(files)) {
    if (!TLS_FILES.includes(name)) throw badUrl(`unknown parameter "${name}"`);
    if (scheme !== "qds") throw badUrl(`"${name}" needs qds://`);
    if (!file) throw badUrl(`"${name}" names no file`);
    files[name] = expandHome(file);
  }
  if (files.key && !files.cert) throw badUrl('"key" needs "cert"');
  return files;
}

/**
 * Reads what the Python client reads, since both take QD_URL.
 * @param {string} url
 * @returns {{ addresses: Address[], tlsFiles?: TlsFiles, token?: string }}
 */
function parseUrl(url) {
  const [, prefix = "qd", place, query = ""] =
    /^(?:([\w+]+):\/\/)?([^?]*)(?:\?(.*))?$/s.exec(url.trim()) ?? [];
  const scheme = prefix.toLowerCase();
  if (!["qd", "qds", "qd+unix"].includes(scheme)) throw badUrl(`unknown scheme "${scheme}"`);
  if (!place) throw badUrl("it has no address");
  const files = parseFiles(scheme, query);
  if (scheme === "qd+unix") return { addresses: [{ name: place, path: expandHome(unescape(place)) }] };
  const [, token = "", hosts] = /^(?:(?:[^:]*:)?(.*)@)?(.*?)\/*$/s.exec(place) ?? [];
  const addresses = hosts.split(",").map(parseAddress);
  if (!addresses.every((address) => address !== undefined)) {
    throw badUrl("an address is host:port or [IPv6]:port, with a port from 1 to 65535");
  }
  return { addresses, tlsFiles: scheme === "qds" ? files : undefined, token: unescape(token) };
}

/**
 * The files are read for each connection, so that renewed certificates need no restart.
 * @param {Address} address
 * @param {TlsFiles} [tlsFiles]
 * @returns {net.Socket}
 */
function dial(address, tlsFiles) {
  if ("path" in address) return net.connect({ path: address.path });
  const { host, port } = address;
  if (!tlsFiles) return net.connect({ host, port });
  const files = [tlsFiles.ca, tlsFiles.cert, tlsFiles.key ?? tlsFiles.cert];
  const [ca, cert, key] = files.map((file) => file && readFileSync(file));
  return tls.connect({ host, port, ca, cert, key, servername: net.isIP(host) ? undefined : host });
}

module.exports = { DEFAULT_HOST, parseAddress, parseUrl, dial };

// Cutting a flow's members into the ops of as few requests as the daemon's limits allow.

"use strict";

const { isDeepStrictEqual, types } = require("node:util");
const { QdError } = require("./error.js");
const { encodeFrame } = require("./wire.js");

/** @import * as qd from "./index.js" */

/**
 * @typedef {{ body: number, frame: number, messages: number }} Limits Those that `hello` tells.
 *
 * @typedef {object} Planned
 * @property {{ queue: string, id: number | undefined }} step
 * @property {Record<string, any>} args Those of its put, but for its body and its inputs.
 * @property {qd.Body} body
 * @property {Planned[]} inputs
 * @property {boolean} isFinal
 * @property {boolean} isInput
 */

// The limits that `hello` does not tell.
const MOST_INPUTS = 100_000;
const MOST_VALUES = 500_000;
/** Room for what surrounds the ops of a request, or the arguments of an op, in bytes and so in values too. */
const REQUEST_ROOM = 136;
const OP_BYTES = 40;
const OP_VALUES = 8;
const ID_BYTES = 9;
const BODY_HEAD_BYTES = 5;

/** What is left of one request. */
class Room {
  /** @param {Limits} limits */
  constructor({ frame, messages }) {
    this.messages = messages;
    this.bytes = frame - REQUEST_ROOM;
    this.values = MOST_VALUES - REQUEST_ROOM;
    this.inputs = MOST_INPUTS;
  }

  /** @type {(member: Planned, sharesOp: boolean) => boolean} False if it does not fit. */
  take({ args, body, inputs }, sharesOp) {
    this.messages--;
    this.values--;
    this.bytes -= BODY_HEAD_BYTES + Buffer.byteLength(body);
    if (!sharesOp) {
      this.inputs -= inputs.length;
      this.values -= OP_VALUES + valuesIn(args) + inputs.length;
      this.bytes -= OP_BYTES + encodeFrame(args).length + ID_BYTES * inputs.length;
    }
    return Math.min(this.messages, this.bytes, this.values, this.inputs) >= 0;
  }
}

/** @type {(value: unknown) => number} */
function valuesIn(value) {
  if (typeof value !== "object" || value === null) return 1;
  return Object.values(value).reduce((sum, item) => sum + 1 + valuesIn(item), 1);
}

/**
 * Refuse what no part could carry, before the first part is stored.
 * @type {(members: Planned[], limits: Limits) => void}
 */
function checkEachFits(members, limits) {
  for (const member of members) {
    const { body, step, inputs } = member;
    const whose = `a member for queue "${step.queue}"`;
    if (typeof body !== "string" && !types.isUint8Array(body)) {
      throw new QdError("bad_request", `the body of ${whose} is neither a string nor a Buffer`);
    }
    if (inputs.length > MOST_INPUTS) {
      throw new QdError("too_large", `${whose} has over ${MOST_INPUTS} inputs; use after: "flow"`);
    }
    if (Buffer.byteLength(body) > limits.body || !new Room(limits).take(member, false)) {
      throw new QdError("too_large", `${whose} is over the daemon's limit on a body or a request`);
    }
  }
}

/**
 * The puts of the members from `start` on that fit one `atomic`. Those before `start` have their ids.
 * @type {(members: Planned[], start: number, limits: Limits) => qd.AtomicStep[]}
 */
function nextPart(members, start, limits) {
  const room = new Room(limits);
  /** @type {["put", any][]} */
  const ops = [];
  /** @type {Map<Planned, number>} */
  const positions = new Map();
  let at = start;
  for (; at < members.length; at++) {
    const member = members[at];
    const sharesOp = at > start && canShareOp(members[at - 1], member);
    if (!room.take(member, sharesOp)) break;
    if (sharesOp) {
      ops[ops.length - 1][1].bodies.push(member.body);
      continue;
    }
    const waits = waitsFor(member.inputs, positions);
    if (!waits) break;
    const contents = member.args.key == null ? { bodies: [member.body] } : { body: member.body };
    positions.set(member, ops.length);
    ops.push(["put", { ...member.args, ...waits, ...contents }]);
  }
  // Otherwise a part that workers had finished could pass for the whole flow, and be forgotten.
  const [isFirst, isLast] = [start === 0, at === members.length];
  if (isFirst !== isLast) ops[ops.length - 1][1].more = isFirst;
  return ops;
}

/**
 * The daemon keeps the `bodies` of one put in far less memory than as many puts.
 * An input has an op of its own, since `after_ops` names whole ops.
 * @type {(one: Planned, other: Planned) => boolean}
 */
function canShareOp(one, other) {
  if (one.isInput || other.isInput || one.args.key != null) return false;
  if (one.inputs.length !== other.inputs.length) return false;
  return (
    one.inputs.every((input, at) => input === other.inputs[at]) && isDeepStrictEqual(one.args, other.args)
  );
}

/**
 * The daemon lists `after` before `after_ops`. If that would reorder the inputs, there is no answer,
 * and the member must go in the next part.
 * @type {(inputs: Planned[], positions: Map<Planned, number>) => object | undefined}
 */
function waitsFor(inputs, positions) {
  const [after, after_ops] = /** @type {(number | undefined)[][]} */ ([[], []]);
  for (const input of inputs) {
    if (positions.has(input)) after_ops.push(positions.get(input));
    else if (after_ops.length > 0) return undefined;
    else after.push(input.step.id);
  }
  return { ...(after.length > 0 && { after }), ...(after_ops.length > 0 && { after_ops }) };
}

module.exports = { checkEachFits, nextPart };

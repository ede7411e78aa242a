"use strict";

/** @import * as qd from "./index.js" */

/** @implements {qd.QdError} */
class QdError extends Error {
  name = "QdError";

  /**
   * @param {qd.ErrorCode} code
   * @param {string} message
   * @param {{ cause?: unknown, leader?: string } & Pick<qd.QdError, "index" | "queue" | "outcome">} details
   */
  constructor(code, message, { index, leader, queue, outcome, ...options } = {}) {
    super(message, options);
    this.code = code;
    if (index != null) this.index = index;
    if (leader != null) this.leader = leader;
    if (queue != null) this.queue = queue;
    if (outcome != null) this.outcome = outcome;
  }
}

/**
 * @param {unknown} error
 * @param {qd.ErrorCode[]} codes
 * @returns {error is QdError}
 */
function hasCode(error, ...codes) {
  return error instanceof QdError && codes.includes(error.code);
}

module.exports = { QdError, hasCode };

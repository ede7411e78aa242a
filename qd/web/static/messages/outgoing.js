// The batch that a forwarder holds, whose lease never runs out.

import { now } from "../api.js";

const BEYOND_ANY_LEASE_MS = 101 * 365 * 86_400_000;

/** Of a message, or of what a client holds in a queue. */
export const isOutgoing = ({ deadline_at_ms }) => deadline_at_ms > now() + BEYOND_ANY_LEASE_MS;

/**
 * - `connect`: no session was opened.
 * - `lost`: the session is over; connect again.
 * - `refused`: the daemon said no, and nothing has changed.
 * - `ended`: an action ended in another way than by completing.
 * - `invalid`: the call's arguments are wrong, and nothing was sent.
 * - `timeout`: the daemon or the link is silent. The session may still go on.
 * @typedef {"connect" | "lost" | "refused" | "ended" | "invalid" | "timeout"} Kind
 */

export class AwpdError extends Error {
  /**
   * @param {Kind} kind
   * @param {string} message
   * @param {{code?: number, retryAfterMs?: number, state?: string, reason?: string}} [facts]
   */
  constructor(kind, message, facts = {}) {
    super(message);
    this.name = "AwpdError";
    this.kind = kind;
    /** AWP's error code, if it was refused. */
    this.code = facts.code;
    this.retryAfterMs = facts.retryAfterMs;
    /** The action's last state and its reason, if it has ended. */
    this.state = facts.state;
    this.reason = facts.reason;
  }
}

/**
 * @template T
 * @param {Promise<T>} promise
 * @param {number} limitMs
 * @param {string} message
 * @returns {Promise<T>}
 */
export function within(promise, limitMs, message) {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(new AwpdError("timeout", message)), limitMs);
    promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** @param {number} ms @returns {Promise<void>} */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

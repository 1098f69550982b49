/** Submitting one action after another, and following each to its end. */

import { AwpdError, sleep } from "./errors.js";

/** @import { Session } from "./session.js" */

/** @typedef {{action_id: string, state: string, reason?: string, detail?: string, approval_id?: string}} Status */

const WAITING = ["pending_approval", "queued", "accepted"];
const LIVE = [...WAITING, "executing", "cancelling"];
const RATE_RETRIES = 3;

export class Action {
  /** @type {Status | undefined} */
  status;
  /** @type {PromiseWithResolvers<void>} */
  started = Promise.withResolvers();
  /** @type {PromiseWithResolvers<void>} */
  ended = Promise.withResolvers();

  /** Throws if it has ended in another way than by completing. */
  check() {
    const { state = "accepted", reason, detail } = this.status ?? {};
    if (state === "completed" || LIVE.includes(state)) return;
    const why = `the action is ${state}${reason ? ` for ${reason}` : ""}${detail ? `: ${detail}` : ""}`;
    throw new AwpdError("ended", why, { state, reason });
  }
}

export class Actions {
  #session;
  #count = 0;
  /** @type {Map<string, Action>} */
  #live = new Map();
  /** Callers that wait for an action are alive, so the session's watchdog is fed for them. */
  #waiters = 0;
  /** Stops so far. A submission that one has overtaken is not sent. */
  #stops = 0;

  /** @param {Session} session */
  constructor(session) {
    this.#session = session;
  }

  /** @param {Status} status */
  takeStatus(status) {
    const action = this.#live.get(status.action_id);
    if (!action) return;
    action.status = status;
    if (!WAITING.includes(status.state)) action.started.resolve();
    if (LIVE.includes(status.state)) return;
    action.ended.resolve();
    this.#live.delete(status.action_id);
  }

  /** The connection is lost, so nothing more will be heard of any. */
  abandon() {
    for (const action of this.#live.values()) {
      action.started.resolve();
      action.ended.resolve();
    }
  }

  keepAlive() {
    if (this.#waiters > 0) this.#session.keepAlive();
  }

  /** @param {Promise<unknown>} event */
  async #await(event) {
    this.#waiters++;
    await event;
    this.#waiters--;
    if (this.#session.control.lost) throw this.#session.control.lost;
  }

  /**
   * Resolves once the action is executing, which may take a person's approval.
   * @param {object} submission
   * @param {() => Promise<number>} basisNs
   */
  async start(submission, basisNs) {
    const stops = this.#stops;
    let action = await this.#submit(submission, basisNs, stops);
    // It was approved after its basis had aged. The approval stands for one more try.
    if (action.status?.state === "rejected" && action.status.approval_id) {
      action = await this.#submit(submission, basisNs, stops);
    }
    action.check();
    return action;
  }

  /** @param {object} submission @param {() => Promise<number>} basisNs @param {number} stops */
  async #submit(submission, basisNs, stops) {
    const [action_id, action] = [`a${++this.#count}`, new Action()];
    for (let retries = 0; ; retries++) {
      const basis_ts_mono_ns = await basisNs();
      if (this.#stops !== stops) {
        const facts = { state: "cancelled", reason: "cancelled_by_agent" };
        throw new AwpdError("ended", "the action was stopped before it was sent", facts);
      }
      this.#live.set(action_id, action);
      try {
        await this.#session.control.call("action.submit", {
          ...submission,
          action_id,
          basis_ts_mono_ns,
        });
        break;
      } catch (error) {
        this.#live.delete(action_id);
        const waitMs = error instanceof AwpdError ? error.retryAfterMs : undefined;
        if (waitMs === undefined || retries === RATE_RETRIES) throw error;
        await sleep(waitMs);
      }
    }
    await this.#await(action.started.promise);
    return action;
  }

  /** @param {Action} action */
  async finish(action) {
    await this.#await(action.ended.promise);
    action.check();
  }

  /** Resolves once every action has ended, which they do at rest. */
  async stop() {
    this.#stops++;
    const ends = [...this.#live.values()].map((action) => action.ended.promise);
    await this.#session.control.call("x-awpd.stop");
    await this.#await(Promise.all(ends));
  }
}

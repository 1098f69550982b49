/** A session's frames: the newest of each channel in, and setpoints out, on a stream that is kept up. */

import { SessionClock } from "./clock.js";
import { AwpdError, sleep, within } from "./errors.js";
import { decodeFrame } from "./frames.js";
import { OPENERS } from "./streams.js";

/** @import { Bytes, Frame } from "./frames.js" */
/** @import { Binding, Endpoint, Stream } from "./streams.js" */

const RETRY_INTERVAL_MS = 200;

/**
 * @typedef {object} Slot
 * @property {number} seq The highest so far.
 * @property {Frame} [unread]
 * @property {number} arrivedMs
 * @property {PromiseWithResolvers<Frame>} [next] Only while someone waits.
 */

export class Mailbox {
  clock = new SessionClock();
  /** @type {Binding} */
  binding = "ws";
  /** Why each faster binding is not in use. @type {string[]} */
  reasons = [];
  /** Timers stand still in a hidden tab, but frames go on coming. */
  onFrame = () => {};
  /** @type {Map<number, Slot>} */
  #slots = new Map();
  /** @type {Stream | undefined} */
  #stream;
  /** @type {AwpdError | undefined} */
  #lost;

  /**
   * Resolves once one of `bindings` works. From then on, a stream that breaks is made again.
   * @param {Binding[]} bindings
   * @param {Record<string, Endpoint>} endpoints They may change meanwhile.
   * @param {string} token
   */
  async open(bindings, endpoints, token) {
    const connect = async () => {
      const reasons = [];
      for (const binding of bindings) {
        try {
          this.#stream = await OPENERS[binding](endpoints[binding], token, (frame) =>
            this.#take(frame),
          );
          [this.binding, this.reasons] = [binding, reasons];
          return;
        } catch (error) {
          reasons.push(`${binding}: ${error instanceof Error ? error.message : error}`);
        }
      }
      throw new AwpdError("connect", reasons.join("; "));
    };
    const keepUp = async () => {
      while (!this.#lost) {
        await this.#stream?.ended;
        this.#stream = undefined;
        await sleep(RETRY_INTERVAL_MS);
        if (!this.#lost) await connect().catch(() => {});
      }
      this.#stream?.close();
    };
    await connect();
    keepUp();
  }

  /** @param {AwpdError} lost */
  close(lost) {
    this.#lost = lost;
    this.#stream?.close();
    for (const slot of this.#slots.values()) slot.next?.reject(lost);
  }

  /** @param {Bytes} frame */
  send(frame) {
    this.#stream?.send(frame);
  }

  /**
   * The newest frame that has not been returned, unless it has lain here for over `maxWaitMs`.
   * @param {number} channelId
   * @param {{maxWaitMs: number, timeoutMs: number}} limits
   * @returns {Promise<Frame>}
   */
  async next(channelId, { maxWaitMs, timeoutMs }) {
    if (this.#lost) throw this.#lost;
    const slot = this.#slot(channelId);
    const { unread } = slot;
    slot.unread = undefined;
    if (unread && performance.now() - slot.arrivedMs <= maxWaitMs) return unread;
    slot.next ??= Promise.withResolvers();
    return within(
      slot.next.promise,
      timeoutMs,
      "no frame has come; check the link and `awpd status`",
    );
  }

  /** @param {number} channelId */
  #slot(channelId) {
    const slot = this.#slots.get(channelId) ?? { seq: 0, arrivedMs: 0 };
    this.#slots.set(channelId, slot);
    return slot;
  }

  /** @param {Bytes} bytes */
  #take(bytes) {
    const frame = decodeFrame(bytes);
    const slot = this.#slot(frame.channelId);
    this.clock.noteStamp(frame.tsSendNs ?? 0);
    // Datagrams and streams overtake each other.
    if (frame.seq <= slot.seq) return;
    slot.next?.resolve(frame);
    slot.unread = slot.next ? undefined : frame;
    [slot.seq, slot.arrivedMs, slot.next] = [frame.seq, performance.now(), undefined];
    this.onFrame();
  }
}

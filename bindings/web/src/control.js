/** The control channel: JSON-RPC on a WebSocket. */

import { ownNs } from "./clock.js";
import { AwpdError, within } from "./errors.js";

const ANSWER_TIMEOUT_MS = 10_000;

/**
 * A browser can set no header, so the token goes as a subprotocol.
 * @param {string} url
 * @param {string} token
 * @returns {Promise<WebSocket>}
 */
export function openSocket(url, token) {
  // The browser's own error for such a token would quote it.
  if (!/^[\w.~-]+$/.test(token)) throw new AwpdError("connect", "that is no token of awpd's");
  const socket = new WebSocket(url, ["awp", `awp.bearer.${token}`]);
  socket.binaryType = "arraybuffer";
  // A page is never told why.
  const why = `cannot connect to ${url}; check the token, that this page's origin is in network.origins, and that the browser trusts the certificate`;
  const opened = new Promise((resolve, reject) => {
    socket.onopen = () => resolve(socket);
    socket.onerror = () => reject(new AwpdError("connect", why));
  });
  return within(opened, ANSWER_TIMEOUT_MS, `${url} does not answer`).catch((error) => {
    socket.close();
    throw error;
  });
}

export class Control {
  #socket;
  #calls = 0;
  /** @type {Map<number, {resolve: (result: any) => void, reject: (error: Error) => void}>} */
  #waiting = new Map();
  /** @type {AwpdError | undefined} */
  lost;
  /** The last status that was heard, which pings acknowledge. */
  statusSeq = 0;
  /** Gets each notification, and each result, in the order of the wire. @type {(method: string, fields: any) => void} */
  onMessage = () => {};
  /** @type {(error: AwpdError) => void} */
  onLost = () => {};

  /** @param {WebSocket} socket */
  constructor(socket) {
    this.#socket = socket;
    socket.onmessage = ({ data }) => this.#take(JSON.parse(data));
    socket.onclose = ({ reason }) => this.close(reason || "the daemon or the link has gone");
  }

  /** @param {string} method @param {object} [params] @returns {Promise<any>} */
  async call(method, params = {}) {
    if (this.lost) throw this.lost;
    const id = ++this.#calls;
    const answer = new Promise((resolve, reject) => this.#waiting.set(id, { resolve, reject }));
    this.#socket.send(JSON.stringify({ jsonrpc: "2.0", id, method, params }));
    const limited = within(answer, ANSWER_TIMEOUT_MS, `awpd did not answer ${method} in time`);
    return limited.finally(() => this.#waiting.delete(id));
  }

  /** @param {string} why */
  close(why) {
    if (this.lost) return;
    this.lost = new AwpdError("lost", `the connection to awpd is lost: ${why}`);
    this.#socket.close();
    for (const { reject } of this.#waiting.values()) reject(this.lost);
    this.onLost(this.lost);
  }

  /** @param {{id?: number, method?: string, params?: any, result?: any, error?: any}} message */
  #take({ id, method, params, result, error }) {
    if (method === "ping") {
      const pong = { origin_ns: params.origin_ns, receive_ns: ownNs(), transmit_ns: ownNs() };
      this.#socket.send(JSON.stringify({ jsonrpc: "2.0", id, result: pong }));
    } else if (error) {
      const facts = { code: error.code, retryAfterMs: error.data?.retry_after_ms };
      const why = `awpd refused (${error.message}): ${error.data?.detail}`;
      this.#waiting.get(id ?? 0)?.reject(new AwpdError("refused", why, facts));
    } else {
      const fields = params ?? result;
      this.statusSeq = Math.max(this.statusSeq, fields.status_seq ?? 0);
      this.#waiting.get(id ?? 0)?.resolve(result);
      this.onMessage(method ?? "", fields);
    }
  }
}

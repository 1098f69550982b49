/** The stream connections, `webtransport` and `ws`, behind one shape. */

import { openSocket } from "./control.js";
import { within } from "./errors.js";

/** @import { Bytes } from "./frames.js" */

/** @typedef {"webtransport" | "ws"} Binding */

/**
 * @typedef {object} Stream
 * @property {(frame: Bytes) => void} send Drops the frame rather than queue it behind others.
 * @property {() => void} close
 * @property {Promise<unknown>} ended Never rejects.
 */

/** @typedef {{url: string, "x-awpd.certificate_sha256"?: string | null}} Endpoint */
/** @typedef {(frame: Bytes) => void} Take Throws if the bytes are no frame. */

const CONNECT_TIMEOUT_MS = 2000;
const MAX_RECORD_BYTES = 33 << 20;
/** A setpoint that cannot leave within this long has been overtaken. */
const DATAGRAM_MAX_AGE_MS = 20;
const UNSENT_MAX_BYTES = 2048;

/**
 * Each record is a length and then that many bytes.
 * @param {ReadableStream<Bytes>} stream
 * @returns {AsyncGenerator<Bytes, void>}
 */
async function* records(stream) {
  let [wanted, filled, isLength] = [new Uint8Array(4), 0, true];
  for await (let chunk of chunks(stream)) {
    while (chunk.length > 0) {
      const part = chunk.subarray(0, wanted.length - filled);
      wanted.set(part, filled);
      [chunk, filled] = [chunk.subarray(part.length), filled + part.length];
      if (filled < wanted.length) break;
      if (!isLength) yield wanted;
      const length = isLength ? new DataView(wanted.buffer).getUint32(0, true) : 4;
      if (length > MAX_RECORD_BYTES) return;
      [wanted, filled, isLength] = [new Uint8Array(length), 0, !isLength];
    }
  }
}

/**
 * Ends quietly if the stream is reset, as that of a frame is when a newer one has overtaken it.
 * @template T
 * @param {ReadableStream<T>} stream
 * @returns {AsyncGenerator<T, void>}
 */
async function* chunks(stream) {
  const reader = stream.getReader();
  for (;;) {
    const next = await reader.read().catch(() => undefined);
    if (!next || next.done) return;
    yield next.value;
  }
}

/** @param {Endpoint} endpoint @param {string} token @param {Take} take @returns {Promise<Stream>} */
async function openWebTransport(endpoint, token, take) {
  if (!globalThis.WebTransport) throw new Error("this browser, or a page without TLS, has none");
  const hex = endpoint["x-awpd.certificate_sha256"]?.match(/../g);
  const value = Uint8Array.from(hex ?? [], (pair) => Number.parseInt(pair, 16));
  const serverCertificateHashes = hex ? [{ algorithm: "sha-256", value }] : undefined;
  const transport = new WebTransport(endpoint.url, { serverCertificateHashes });
  const closed = transport.closed.catch(() => {});
  const close = () => transport.close();
  const greeted = greet(transport, token);
  const answers = await within(
    greeted,
    CONNECT_TIMEOUT_MS,
    "no answer; is its UDP port blocked?",
  ).catch((error) => {
    close();
    throw error;
  });

  /** @param {AsyncIterable<Bytes>} frames */
  const takeAll = async (frames) => {
    for await (const frame of frames) take(frame);
  };
  const takeStreams = async () => {
    for await (const stream of chunks(transport.incomingUnidirectionalStreams)) {
      takeAll(records(stream)).catch(close);
    }
  };
  takeAll(chunks(transport.datagrams.readable)).catch(close);
  takeStreams();
  transport.datagrams.outgoingMaxAge = DATAGRAM_MAX_AGE_MS;
  // The standard has replaced the one with the other, and browsers differ.
  const datagrams =
    /** @type {{writable?: WritableStream, createWritable?: () => WritableStream}} */ (
      transport.datagrams
    );
  const writer = (datagrams.createWritable?.() ?? datagrams.writable)?.getWriter();
  const send = (/** @type {Bytes} */ frame) => void writer?.write(frame).catch(() => {});
  return { send, close, ended: Promise.race([closed, answers.next().then(close)]) };
}

/** Returns the daemon's further answers. @param {WebTransport} transport @param {string} token */
async function greet(transport, token) {
  await transport.ready;
  const own = await transport.createBidirectionalStream();
  const hello = new TextEncoder().encode(JSON.stringify({ version: 1, session_token: token }));
  const record = Uint8Array.of(hello.length & 0xff, hello.length >> 8, 0, 0, ...hello);
  await own.writable.getWriter().write(record);
  const answers = records(own.readable);
  const { value } = await answers.next();
  const answer = value ? JSON.parse(new TextDecoder().decode(value)) : { reason: "it hung up" };
  if (answer.type !== "ready") throw new Error(answer.reason);
  return answers;
}

/** @param {Endpoint} endpoint @param {string} token @param {Take} take @returns {Promise<Stream>} */
async function openWs(endpoint, token, take) {
  const socket = await openSocket(endpoint.url, token);
  socket.onmessage = ({ data }) => {
    try {
      take(new Uint8Array(data));
    } catch {
      socket.close();
    }
  };
  return {
    send: (frame) => void (socket.bufferedAmount < UNSENT_MAX_BYTES && socket.send(frame)),
    close: () => socket.close(),
    ended: new Promise((resolve) => socket.addEventListener("close", resolve)),
  };
}

export const OPENERS = { webtransport: openWebTransport, ws: openWs };

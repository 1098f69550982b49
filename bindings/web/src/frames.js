/** AWP's binary frame, and awpd's packed payloads in it. */

/** @typedef {Uint8Array<ArrayBuffer>} Bytes */

/**
 * @typedef {object} Frame
 * @property {number} channelId
 * @property {number} seq
 * @property {number} tsMonoNs When it was captured, on the session clock.
 * @property {number | undefined} tsSendNs
 * @property {Bytes} payload
 */

const MAGIC = [0x41, 0x57, 0x50, 0x46, 1];
const HEADER_BYTES = 28;
const HAS_EXTENSIONS = 0x04;
const EXTENSION_SEND_TIME = 3;
const PHASES = /** @type {const} */ (["offline", "idle", "moving", "servo", "stopping"]);
const VERDICTS =
  `none applied limited no_stream malformed wrong_length not_finite out_of_order stale
  from_future wrong_kind no_gripper jump joint_range joint_speed outside_box tip_speed gripper_range
  stiffness damping torque force`.split(/\s+/);
export const SETPOINT_KINDS = { position: 1, velocity: 2, twist: 3, pose: 4 };

/** @param {Bytes} bytes */
const viewOf = (bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

/** AWP's integers are below 2^53. @param {DataView} view @param {number} at */
const integer = (view, at) => Number(view.getBigUint64(at, true));

/** @param {Bytes} bytes @returns {Frame} */
export function decodeFrame(bytes) {
  const view = viewOf(bytes);
  let start = HEADER_BYTES;
  let tsSendNs;
  if (bytes[5] & HAS_EXTENSIONS) {
    start += 2 + view.getUint16(HEADER_BYTES, true);
    for (let at = HEADER_BYTES + 2; at < start; at += 2 + bytes[at + 1]) {
      if (bytes[at] === EXTENSION_SEND_TIME) tsSendNs = integer(view, at + 2);
    }
  }
  const fits = start + view.getUint32(24, true) === bytes.length;
  if (!fits || MAGIC.some((byte, at) => bytes[at] !== byte)) throw new Error("AWP_MALFORMED");
  const [channelId, payload] = [view.getUint16(6, true), bytes.subarray(start)];
  return { channelId, seq: integer(view, 8), tsMonoNs: integer(view, 16), tsSendNs, payload };
}

/**
 * @param {{channelId: number, seq: number, tsMonoNs: number}} header
 * @param {number} kind
 * @param {number[]} values
 * @param {number | undefined} gripper
 * @returns {Bytes}
 */
export function encodeSetpoint({ channelId, seq, tsMonoNs }, kind, values, gripper) {
  const numbers = gripper === undefined ? values : [...values, gripper];
  const bytes = new Uint8Array(HEADER_BYTES + 16 + 8 * numbers.length);
  const view = viewOf(bytes);
  bytes.set(MAGIC);
  view.setUint16(6, channelId, true);
  view.setBigUint64(8, BigInt(seq), true);
  view.setBigUint64(16, BigInt(Math.floor(tsMonoNs)), true);
  view.setUint32(24, bytes.length - HEADER_BYTES, true);
  bytes.set([kind, values.length, gripper === undefined ? 0 : 1], HEADER_BYTES + 8);
  for (const [index, value] of numbers.entries()) {
    view.setFloat64(HEADER_BYTES + 16 + 8 * index, value, true);
  }
  return bytes;
}

/**
 * @param {Bytes} payload
 * @param {number[]} places For each of the caller's joints, its place in the chain.
 */
export function decodeProprio(payload, places) {
  const view = viewOf(payload);
  /** @param {number} index */
  const float = (index) => view.getFloat64(24 + 8 * index, true);
  /** @param {number} row */
  const joints = (row) => places.map((place) => float(12 + row * payload[8] + place));
  /** @param {number} index */
  const optional = (index) => (Number.isNaN(float(index)) ? undefined : float(index));
  /** @param {number} index */
  const asked = (index) => float(13 + 3 * payload[8] + index);
  const askedJoints = places.map(asked);
  return {
    /** Control cycles since the daemon's start or the last reset. */
    cycle: integer(view, 0),
    phase: PHASES[payload[9]],
    /** What became of the last setpoint: `applied`, `limited`, or why it was refused. */
    verdict: VERDICTS[payload[10]],
    isEstopEngaged: (payload[11] & 1) === 1,
    q: joints(0),
    dq: joints(1),
    /** What the limiter last sent to the drives. */
    commandedQ: joints(2),
    /** What the running action asks for, before any limit, in the form that `send` takes. */
    asked: [
      undefined,
      { q: askedJoints },
      { dq: askedJoints },
      { vMps: [0, 1, 2].map(asked), wRadps: [3, 4, 5].map(asked) },
      { pM: [0, 1, 2].map(asked), qXyzw: [3, 4, 5, 6].map(asked) },
      { q: askedJoints },
    ][payload[12]],
    askedGripper: optional(12 + 3 * payload[8]),
    tipPM: [0, 1, 2].map(float),
    tipQXyzw: [3, 4, 5, 6].map(float),
    tipVMps: [7, 8, 9].map(float),
    /** From 0 (closed) to 1, if the session may see the gripper. */
    gripper: optional(10),
    forceN: optional(11),
  };
}

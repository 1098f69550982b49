/** Connecting: open a session, pick a binding, and subscribe to the arm. */

import { ownNs } from "./clock.js";
import { Control, openSocket } from "./control.js";
import { AwpdError } from "./errors.js";
import { Mailbox } from "./mailbox.js";
import { Robot } from "./robot.js";

/**
 * @typedef {object} Options
 * @property {string} url The connection string from `awpd status`.
 * @property {string} token
 * @property {"auto" | "webtransport" | "ws"} [binding]
 * @property {string} [embodiment] The arm's id. By default, the first.
 * @property {string[]} [joints] The order of all joint values. By default, root to tip.
 * @property {boolean} [observeOnly] Watch the arm without binding it.
 * @property {boolean} [gripper] Bind the arm's gripper too.
 * @property {number} [rateHz] Of observations; 100 by default.
 * @property {string} [name] What operators see this session as. By default, the page's host.
 */

/**
 * What the manifest says of an arm.
 * @typedef {{embodiment: string, prefix: string, joints: string[], sliding_joints?: string[], gripper: string | null}} Arm
 */

/** @typedef {{channelId: number, periodMs: number}} Grant */

const PROPRIO = "x-awpd.proprio";
const MODALITIES = [
  PROPRIO,
  "proprio/json",
  "text/event+json",
  "image/jpeg",
  "image/raw",
  "pointcloud/xyz32",
  "tensor/raw",
];

/** @param {string[]} chain @param {string[]} names @returns {number[]} */
function placesOf(chain, names) {
  const faults = {
    unknown: names.find((name) => !chain.includes(name)),
    repeated: names.find((name, index) => names.indexOf(name) !== index),
    missing: chain.find((name) => !names.includes(name)),
  };
  for (const [fault, name] of Object.entries(faults)) {
    if (name === undefined) continue;
    throw new AwpdError(
      "invalid",
      `joint "${name}" is ${fault}; name each of ${chain.join(", ")} once`,
    );
  }
  return names.map((name) => chain.indexOf(name));
}

/** What a `Robot` is made of. */
export class Session {
  mailbox = new Mailbox();
  #spokeMs = 0;

  /** @param {Control} control @param {any} manifest @param {Options} options */
  constructor(control, manifest, { embodiment, joints }) {
    /** @type {{id: string, modality: string, schema: Arm}[]} */
    const declared = manifest.observation_channels;
    const arms = declared.filter(({ modality }) => modality === PROPRIO);
    const own = arms.find(({ schema }) => (embodiment ?? schema.embodiment) === schema.embodiment);
    if (!own) {
      const ids = arms.map(({ schema }) => schema.embodiment).join(", ");
      throw new AwpdError("connect", `there is no arm "${embodiment}"; choose from ${ids}`);
    }
    this.control = control;
    this.manifest = manifest;
    this.channel = own.id;
    this.arm = own.schema;
    this.jointNames = [...(joints ?? this.arm.joints)];
    this.places = placesOf(this.arm.joints, this.jointNames);
    /** @type {any} */
    this.ready = undefined;
    /** @type {Record<string, import("./streams.js").Endpoint>} */
    this.endpoints = {};
  }

  /** @param {Options} options */
  async open({ observeOnly, gripper }) {
    const { embodiment, gripper: gripperId } = this.arm;
    if (gripper && !gripperId) throw new AwpdError("connect", `${embodiment} has no gripper`);
    const bound = gripper ? { embodiments: [embodiment, gripperId] } : { embodiment };
    this.ready = await this.control.call("session.open", {
      mode: "streaming",
      ...(observeOnly ? {} : bound),
    });
    for (const endpoint of this.ready.stream_endpoints) this.endpoints[endpoint.binding] = endpoint;
  }

  /** @param {string} channel @param {number | undefined} rateHz @returns {Promise<Grant>} */
  async subscribe(channel, rateHz) {
    /** @type {{granted: {channel: string, channel_id: number, rate_hz: number}[]}} */
    const { granted } = await this.control.call("obs.subscribe", {
      channels: [{ channel, rate_hz: rateHz }],
    });
    const [grant] = granted.filter((each) => each.channel === channel);
    return { channelId: grant.channel_id, periodMs: 1000 / grant.rate_hz };
  }

  async ping() {
    this.#spokeMs = performance.now();
    const params = { origin_ns: ownNs(), last_status_seq: this.control.statusSeq };
    this.mailbox.clock.notePong(await this.control.call("ping", params));
  }

  /** Feeds the session's watchdog, if that is due. */
  keepAlive() {
    const intervalMs = this.manifest.safety_policy.safe_state.watchdog_ms / 5;
    // A ping that fails does so with the connection, which every other call reports.
    if (performance.now() - this.#spokeMs > intervalMs) this.ping().catch(() => {});
  }
}

/** @param {Options} options @returns {Promise<Robot>} */
export async function connect(options) {
  const { url, token, binding = "auto", rateHz } = options;
  if (!["auto", "webtransport", "ws"].includes(binding)) {
    throw new AwpdError(
      "invalid",
      `there is no binding "${binding}"; give auto, webtransport or ws`,
    );
  }
  // A page cannot pin a WebSocket's key; the browser checks the certificate itself.
  const [address] = url.trim().split("#");
  if (!/^(wss:\/\/[^/?@]+|ws:\/\/(localhost|127(\.\d+){3}|\[::1\])(:\d+)?)\/?$/.test(address)) {
    throw new AwpdError(
      "connect",
      "give wss://host:port, or ws:// on loopback, as `awpd status` shows",
    );
  }
  const control = new Control(await openSocket(address, token.trim()));
  let session;
  try {
    const agent = {
      name: options.name ?? `page at ${location.host}`,
      version: "0.1.0",
      vendor: "awpd",
    };
    const hello = { protocol_versions: ["0.1"], agent, consumes_modalities: MODALITIES };
    session = new Session(control, await control.call("initialize", hello), options);
    const robot = new Robot(session);
    await session.open(options);
    await session.ping();
    await session.mailbox.open(
      binding === "auto" ? ["webtransport", "ws"] : [binding],
      session.endpoints,
      session.ready.session_token,
    );
    await robot.begin(rateHz);
    return robot;
  } catch (error) {
    // Otherwise the arm would stay bound until the reconnect window ends.
    if (session?.ready) await control.call("session.close").catch(() => {});
    control.close("connecting has failed");
    throw error;
  }
}

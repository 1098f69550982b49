/** The arm, as a page sees it. */

import { Actions } from "./actions.js";
import { AwpdError } from "./errors.js";
import { decodeProprio, encodeSetpoint, SETPOINT_KINDS } from "./frames.js";

/** @import { Action } from "./actions.js" */
/** @import { Frame } from "./frames.js" */
/** @import { Grant, Session } from "./session.js" */

/** @typedef {ArrayLike<number>} Values */
/** @typedef {ReturnType<typeof decodeProprio> & {tsMonoNs: number, ageS: number}} Observation */

/**
 * One of joint positions, joint velocities, the tip's twist, or its pose. The tip's are in the base frame.
 * @typedef {({q: Values} | {dq: Values} | {vMps: Values, wRadps?: Values} | {pM: Values, qXyzw: Values}) & {gripper?: number}} Setpoint
 */

/**
 * @typedef {object} Subscription
 * @property {() => Promise<Frame & {ageS: number}>} next The newest frame that it has not returned before.
 * @property {() => Promise<void>} close
 */

/** @typedef {{event: string, ts_mono_ns: number, detail?: Record<string, any>}} WorldEvent */

/** No frame for this long past its period means that the daemon is frozen or the link gone. */
const SILENCE_MS = 2000;
const MAX_MAGNITUDE = 1e6;

/** JSON has no NaN, so values are checked here. @param {string} name @param {Values} values @param {number} count */
function checked(name, values, count) {
  const list = Array.from(values ?? []);
  if (list.length !== count)
    throw new AwpdError("invalid", `${name} has ${list.length} values; give ${count}`);
  const bad = list.findIndex(
    (value) => typeof value !== "number" || !(Math.abs(value) <= MAX_MAGNITUDE),
  );
  if (bad >= 0)
    throw new AwpdError("invalid", `value ${bad} of ${name} is ${list[bad]}; give finite numbers`);
  return list;
}

/** Get one from `connect`. Joint values are in the order of `jointNames`, in radians or metres. */
export class Robot {
  #session;
  #actions;
  /** @type {Grant} */
  #observed = { channelId: 0, periodMs: 0 };
  #commands = { channelId: 0, seq: 0 };
  /** @type {Action | undefined} */
  #servo;
  /** Gets each of AWP's world events, such as `e_stop_engaged`. @type {(event: WorldEvent) => void} */
  onEvent = () => {};
  /** @type {(error: AwpdError) => void} */
  onLost = () => {};

  /** @param {Session} session */
  constructor(session) {
    const { control, mailbox, endpoints } = session;
    this.#session = session;
    this.#actions = new Actions(session);
    // A page that is left or reloaded would otherwise hold the arm for the reconnect window.
    const leave = () => void this.close();
    addEventListener("pagehide", leave);
    mailbox.onFrame = () => this.#actions.keepAlive();
    control.onMessage = (method, fields) => {
      if (fields.action_id) this.#actions.takeStatus(fields);
      if (fields.event === "x-awpd.certificate_changed")
        Object.assign(endpoints.webtransport ?? {}, fields.detail);
      if (method === "world.event") this.onEvent(fields);
    };
    control.onLost = (error) => {
      removeEventListener("pagehide", leave);
      mailbox.close(error);
      this.#actions.abandon();
      this.onLost(error);
    };
  }

  /** The last step of `connect`. @param {number | undefined} rateHz @internal */
  async begin(rateHz) {
    const { arm, channel, ready } = this.#session;
    /** @type {{channel: string, channel_id: number}[]} */
    const granted = ready.granted.channels;
    const commands = granted.find((grant) => grant.channel === `${arm.prefix}servo_arm_packed`);
    this.#commands.channelId = commands?.channel_id ?? 0;
    this.#observed = await this.#session.subscribe(channel, rateHz);
  }

  get jointNames() {
    return [...this.#session.jointNames];
  }

  /** AWP's world manifest. */
  get manifest() {
    return this.#session.manifest;
  }

  /** AWP's frame tree. The moving frames come on the channel `awp.tf`. */
  get frameTree() {
    return this.#session.ready.frame_tree;
  }

  get binding() {
    return this.#session.mailbox.binding;
  }

  /** Why each faster binding is not in use. */
  get bindingReasons() {
    return this.#session.mailbox.reasons;
  }

  /** @param {Grant} grant @param {number} maxWaitMs */
  async #next({ channelId, periodMs }, maxWaitMs) {
    const { mailbox } = this.#session;
    const frame = await mailbox.next(channelId, { maxWaitMs, timeoutMs: periodMs + SILENCE_MS });
    return { ...frame, ageS: mailbox.clock.ageS(frame.tsMonoNs) };
  }

  /** An observation newer than the last one returned. @returns {Promise<Observation>} */
  async observe() {
    this.#session.keepAlive();
    const { payload, tsMonoNs, ageS } = await this.#next(
      this.#observed,
      2 * this.#observed.periodMs,
    );
    return { ...decodeProprio(payload, this.#session.places), tsMonoNs, ageS };
  }

  /**
   * Starts any other channel, such as a camera's `wrist_jpeg` or `awp.tf`.
   * @param {string} channel
   * @param {number} [rateHz]
   * @returns {Promise<Subscription>}
   */
  async subscribe(channel, rateHz) {
    const grant = await this.#session.subscribe(channel, rateHz);
    return {
      next: () => this.#next(grant, grant.periodMs + SILENCE_MS),
      close: () =>
        this.#session.control.call("obs.unsubscribe", { channels: [channel] }).then(() => {}),
    };
  }

  /** @param {string} name @param {Values} values */
  #inChainOrder(name, values) {
    const { places } = this.#session;
    const own = checked(name, values, places.length);
    return places.map((_, place) => own[places.indexOf(place)]);
  }

  /** @param {number[]} chain @param {boolean} sliding */
  #ofKind(chain, sliding) {
    const { joints, sliding_joints = [] } = this.#session.arm;
    return chain.filter((_, place) => sliding_joints.includes(joints[place]) === sliding);
  }

  /** @param {string} type @param {object} params @param {{basis?: Observation} & Record<string, unknown>} [more] */
  #start(type, params, { basis, ...fields } = {}) {
    const { prefix, embodiment } = this.#session.arm;
    const submission = { type: prefix + type, params, embodiment_id: embodiment, ...fields };
    return this.#actions.start(submission, async () => (basis ?? (await this.observe())).tsMonoNs);
  }

  /** Moves all joints together, and resolves once they have arrived. @param {Values} q */
  async moveJoints(q) {
    const chain = this.#inChainOrder("q", q);
    const params = { q_rad: this.#ofKind(chain, false), q_m: this.#ofKind(chain, true) };
    await this.#actions.finish(await this.#start("move_joints", params));
  }

  /** Moves the tip in a straight line. @param {{pM: Values, qXyzw: Values, maxVelocityMps?: number}} target */
  async moveToPose({ pM, qXyzw, maxVelocityMps }) {
    if (maxVelocityMps !== undefined) checked("maxVelocityMps", [maxVelocityMps], 1);
    const frame = `${this.#session.arm.prefix}base`;
    const pose = { frame, p_m: checked("pM", pM, 3), q: checked("qXyzw", qXyzw, 4) };
    await this.#actions.finish(
      await this.#start("move_to_pose", { pose, max_velocity_mps: maxVelocityMps }),
    );
  }

  /** Needs the option `gripper`. @param {number} widthM */
  async moveGripper(widthM) {
    const [width_m] = checked("widthM", [widthM], 1);
    const fields = { embodiment_id: this.#session.arm.gripper };
    await this.#actions.finish(await this.#start("gripper_move", { width_m }, fields));
  }

  /**
   * Resolves as soon as the chunk is running, so that the next can be worked out meanwhile. Its
   * first point is for the moment of `basis`.
   * @param {{basis: Observation, q: Values[], dtMs: number, gripper?: Values, blend?: boolean}} chunk
   */
  async followChunk({ basis, q, dtMs, gripper, blend }) {
    const points = q.map((point, index) => this.#inChainOrder(`point ${index}`, point));
    const [q_rad, q_m] = [false, true].map((sliding) =>
      points.map((point) => this.#ofKind(point, sliding)),
    );
    const params = {
      q_rad,
      q_m,
      dt_ms: dtMs,
      gripper: gripper && checked("gripper", gripper, q.length),
    };
    await this.#start("follow_chunk", params, { basis, preempt: blend ? "blend" : "replace" });
  }

  /** Starts a stream. From now on, `send` at least once per stream watchdog. */
  async servo() {
    this.#servo = await this.#start("servo", {});
  }

  /** Does not wait. Once the stream has ended, it throws, and says why. @param {Setpoint} setpoint */
  send(setpoint) {
    const { control, mailbox } = this.#session;
    if (control.lost) throw control.lost;
    if (!this.#servo) throw new AwpdError("invalid", "no stream is running; call servo() first");
    this.#servo.check();
    const [kind, values] = this.#pack(setpoint);
    if (setpoint.gripper !== undefined) checked("gripper", [setpoint.gripper], 1);
    this.#commands.seq++;
    mailbox.send(
      encodeSetpoint(
        { ...this.#commands, tsMonoNs: mailbox.clock.stampNs() },
        kind,
        values,
        setpoint.gripper,
      ),
    );
    this.#session.keepAlive();
  }

  /** @param {Setpoint} setpoint @returns {[number, number[]]} */
  #pack(setpoint) {
    const keys = Object.keys(setpoint)
      .filter((key) => key !== "gripper")
      .sort()
      .join();
    if (keys === "q" && "q" in setpoint)
      return [SETPOINT_KINDS.position, this.#inChainOrder("q", setpoint.q)];
    if (keys === "dq" && "dq" in setpoint)
      return [SETPOINT_KINDS.velocity, this.#inChainOrder("dq", setpoint.dq)];
    if (keys === "pM,qXyzw" && "pM" in setpoint) {
      return [
        SETPOINT_KINDS.pose,
        [...checked("pM", setpoint.pM, 3), ...checked("qXyzw", setpoint.qXyzw, 4)],
      ];
    }
    if (["vMps", "vMps,wRadps"].includes(keys) && "vMps" in setpoint) {
      const { vMps, wRadps = [0, 0, 0] } = setpoint;
      return [SETPOINT_KINDS.twist, [...checked("vMps", vMps, 3), ...checked("wRadps", wRadps, 3)]];
    }
    throw new AwpdError(
      "invalid",
      `a setpoint of {${keys}} is none; give q, dq, vMps, or pM with qXyzw`,
    );
  }

  /** Brakes, and resolves at rest. No stale basis or rate limit can refuse it. */
  async stop() {
    this.#servo = undefined;
    await this.#actions.stop();
  }

  /** Engages the daemon's e-stop, which only an operator can release. An observer may too. */
  async engageEstop() {
    await this.#session.control.call("x-awpd.estop");
  }

  /** Needs the approver's token. @param {string} id @param {"approve" | "deny"} decision */
  async decideApproval(id, decision) {
    await this.#session.control.call("safety.approval.respond", { approval_id: id, decision });
  }

  /** Stops the arm under control, and resolves once it is at rest and free. */
  async close() {
    const { control } = this.#session;
    this.#servo = undefined;
    // If this fails the daemon is gone, or its watchdogs take over.
    await control.call("session.close").catch(() => {});
    control.close("the session was closed");
  }
}

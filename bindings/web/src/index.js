/** A browser client for awpd. `docs/web-client.md` is its manual. */

export { AwpdError } from "./errors.js";
export { Robot } from "./robot.js";
export { connect } from "./session.js";

/** @typedef {import("./session.js").Options} Options */
/** @typedef {import("./robot.js").Observation} Observation */
/** @typedef {import("./robot.js").Setpoint} Setpoint */
/** @typedef {import("./robot.js").Subscription} Subscription */

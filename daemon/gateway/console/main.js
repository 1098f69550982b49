/** The console: it signs in, keeps a connection, and says at once when its data is stale. */

import { connect } from "./awpd/index.js";
import { showCameras } from "./cameras.js";
import { byId, Joints, showApprovals, showSessions, showStop } from "./panels.js";
import { drawPlot } from "./plot.js";
import { Scene } from "./scene.js";

/** @import { Robot } from "./awpd/index.js" */

const RATE_HZ = 30;
const STALE_MS = 400;
const STATUS_INTERVAL_MS = 500;
const STATUS_STALE_MS = 2000;
const RETRY_MS = 1000;
const SECONDS_PLOTTED = 60;

/** @type {Robot | undefined} */
let robot;
let [observedMs, statusMs, isEstopEngaged, state, problem] = [-Infinity, -Infinity, false, "", ""];
/** Each second's oldest observation, in microseconds. @type {number[]} */
const agesUs = [0];
const estop = /** @type {HTMLButtonElement} */ (byId("estop"));

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** @param {unknown} error */
function complain(error) {
  problem = error instanceof Error ? error.message : String(error);
}

/** @param {string} token */
function fetchStatus(token) {
  const headers = { Authorization: `Bearer ${token}` };
  return fetch("status", { headers, signal: AbortSignal.timeout(STATUS_STALE_MS) });
}

/** @param {string} token */
async function followStatus(token) {
  for (; ; await sleep(STATUS_INTERVAL_MS)) {
    try {
      const answer = await fetchStatus(token);
      if (!answer.ok) throw new Error(await answer.text());
      const { status, approvals } = await answer.json();
      [statusMs, state] = [performance.now(), status.state];
      showApprovals(approvals, status.sessions, (id, decision) =>
        robot?.decideApproval(id, decision).catch(complain),
      );
      showSessions(status.sessions);
      showStop(status.robots);
      drawPlot(status.timing.recent, agesUs, SECONDS_PLOTTED);
    } catch {
      // It shows as stale.
    }
  }
}

/** A robot that is offline gives no frames for a while. @param {{kind?: string}} error */
function unlessSilent(error) {
  if (error.kind !== "timeout") throw error;
  return undefined;
}

/** Calls `show` with each of a JSON channel's frames. @param {Robot} robot @param {string} channel @param {(payload: any) => void} show */
async function follow(robot, channel, show) {
  const frames = await robot.subscribe(channel, RATE_HZ);
  for (;;) {
    const frame = await frames.next().catch(unlessSilent);
    if (frame) show(JSON.parse(new TextDecoder().decode(frame.payload)));
  }
}

/** @param {Robot} robot */
async function observe(robot) {
  for (;;) {
    const seen = await robot.observe().catch(unlessSilent);
    if (!seen) continue;
    [observedMs, isEstopEngaged] = [performance.now() - seen.ageS * 1000, seen.isEstopEngaged];
    agesUs.push(Math.max(agesUs.pop() ?? 0, seen.ageS * 1e6));
  }
}

/** @param {string} token */
async function stayConnected(token) {
  const url = `${location.protocol === "https:" ? "wss" : "ws"}://${location.host}`;
  const scene = new Scene(/** @type {HTMLCanvasElement} */ (byId("scene")));
  for (; ; await sleep(RETRY_MS)) {
    try {
      const own = await connect({
        url,
        token,
        observeOnly: true,
        rateHz: RATE_HZ,
        name: "console",
      });
      [robot, problem] = [own, ""];
      byId("link").textContent = `${location.host}, over ${own.binding}`;
      scene.describe(own.manifest, own.frameTree);
      const joints = new Joints(own.manifest);
      showCameras(own);
      await Promise.all([
        observe(own),
        follow(own, "awp.tf", ({ transforms }) => scene.move(transforms)),
        ...joints.channels.map((channel) =>
          follow(own, channel, (payload) => joints.show(channel, payload)),
        ),
      ]);
    } catch (error) {
      complain(error);
      void robot?.close();
      robot = undefined;
    }
  }
}

function showFreshness() {
  const [observedAgoMs, statusAgoMs] = [observedMs, statusMs].map((ms) => performance.now() - ms);
  const isStale =
    (observedAgoMs > STALE_MS && state !== "offline") || statusAgoMs > STATUS_STALE_MS;
  const shown = isStale ? "stale" : isEstopEngaged ? "estop" : state;
  byId("state").dataset.state = shown;
  byId("state").textContent =
    shown === "estop" ? "e-stop engaged; release it with awpd release" : shown;
  byId("console").classList.toggle("stale", isStale);
  const agoS = Math.max(observedAgoMs, statusAgoMs) / 1000;
  const stale = Number.isFinite(agoS)
    ? `This data is ${agoS.toFixed(1)} s old.`
    : "No data has come yet.";
  const warning = isStale
    ? `${stale} The e-stop here may not get through: use the robot's own.`
    : "";
  byId("alarm").textContent = `${warning} ${problem}`.trim();
  byId("alarm").hidden = !(warning || problem);
  estop.disabled = !robot;
}

/** @param {string} token */
async function signIn(token) {
  const answer = await fetchStatus(token);
  if (!answer.ok) throw new Error(await answer.text());
  sessionStorage.setItem("token", token);
  [byId("login").hidden, byId("console").hidden] = [true, false];
  setInterval(showFreshness, 50);
  setInterval(() => agesUs.push(0) > SECONDS_PLOTTED && agesUs.shift(), 1000);
  void followStatus(token);
  void stayConnected(token);
}

/** @param {string | null} token */
function trySignIn(token) {
  if (!token) return;
  byId("login").inert = true;
  signIn(token.trim()).catch((error) => {
    [byId("login").inert, byId("login-error").textContent] = [false, error.message];
  });
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  trySignIn(/** @type {HTMLInputElement} */ (byId("token")).value);
};
// On the press, and not on the release that a click waits for. The click is for keyboards.
estop.onpointerdown = estop.onclick = () => robot?.engageEstop().catch(complain);
byId("alarm").onclick = () => complain("");
trySignIn(sessionStorage.getItem("token"));

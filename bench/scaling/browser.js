import { connect } from "../../bindings/web/src/index.js";

/**
 * The times from a setpoint until an observation has it as what is asked for.
 * @param {{url: string, token: string, binding: "webtransport" | "ws", seconds: number}} given
 * @returns {Promise<number[]>}
 */
export async function echoTimesUs({ seconds, ...options }) {
  const robot = await connect({ ...options, rateHz: 1000 });
  await robot.servo();
  const q = [...(await robot.observe()).commandedQ];
  const endsMs = performance.now() + seconds * 1000;
  const timesUs = [];
  while (performance.now() < endsMs) {
    q[0] += 1e-6;
    const sentMs = performance.now();
    robot.send({ q });
    while ((await robot.observe()).asked?.q?.[0] !== q[0]);
    timesUs.push((performance.now() - sentMs) * 1000);
  }
  await robot.close();
  return timesUs;
}

/** A picture for each colour camera. */

import { byId, element } from "./panels.js";

/** @import { Robot } from "./awpd/index.js" */

/** Each frame costs the daemon an encoding. */
const RATE_HZ = 10;
const STALE_MS = 500;

/** @param {Robot} robot */
export function showCameras(robot) {
  /** @type {{id: string, modality: string, rate_hz: number, schema: any}[]} */
  const channels = robot.manifest.observation_channels;
  const figures = channels
    .filter(({ modality }) => modality === "image/jpeg")
    .map(({ id, rate_hz, schema: { sensor, width, height } }) => {
      const [canvas, caption] = [
        Object.assign(element("canvas"), { width, height }),
        element("figcaption", sensor),
      ];
      const figure = element("figure", canvas, caption);
      /** @param {string} [trouble] */
      const mark = (trouble) => {
        figure.classList.toggle("stale", Boolean(trouble));
        caption.textContent = trouble ? `${sensor}: ${trouble}` : sensor;
      };
      mark("no picture");
      play(robot, id, Math.min(RATE_HZ, rate_hz), canvas, mark).catch((error) =>
        mark(error.message),
      );
      return figure;
    });
  byId("cameras").replaceChildren(element("h2", "Cameras"), ...figures);
  byId("cameras").hidden = !figures.length;
}

/** @param {Robot} robot @param {string} channel @param {number} rateHz @param {HTMLCanvasElement} canvas @param {(trouble?: string) => void} mark */
async function play(robot, channel, rateHz, canvas, mark) {
  const frames = await robot.subscribe(channel, rateHz);
  for (let timer = 0; ; ) {
    const frame = await frames
      .next()
      .catch((error) => (error.kind === "timeout" ? undefined : Promise.reject(error)));
    const image =
      frame && (await createImageBitmap(new Blob([frame.payload])).catch(() => undefined));
    if (!image) continue;
    canvas.getContext("2d")?.drawImage(image, 0, 0);
    image.close();
    mark();
    clearTimeout(timer);
    timer = setTimeout(() => mark("stale"), STALE_MS + 1000 / rateHz);
  }
}

/** The latency plot, on a logarithmic scale. */

import { byId } from "./panels.js";

const LABELS = ["1 µs", "10 µs", "0.1 ms", "1 ms", "10 ms", "0.1 s"];
const [LEFT, TOP, BOTTOM] = [90, 50, 14];

/** @param {{lateness_us: number, work_us: number}[]} recent @param {number[]} agesUs @param {number} seconds */
export function drawPlot(recent, agesUs, seconds) {
  const canvas = /** @type {HTMLCanvasElement} */ (byId("plot"));
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const decades = LABELS.length - 1;
  /** @param {number} us */
  const y = (us) =>
    TOP +
    (canvas.height - TOP - BOTTOM) * (1 - Math.min(Math.log10(Math.max(us, 1)), decades) / decades);
  pen.reset();
  pen.font = "22px system-ui";
  LABELS.forEach((label, decade) => {
    pen.fillStyle = "#98a2b3";
    pen.fillText(label, 0, y(10 ** decade) + 8);
    pen.fillStyle = "#333b48";
    pen.fillRect(LEFT, y(10 ** decade), canvas.width, 2);
  });
  /** @type {[string, string, number[]][]} */
  const series = [
    ["cycle's lateness", "#ffc53d", recent.map((second) => second.lateness_us)],
    ["cycle's work", "#4cc38a", recent.map((second) => second.work_us)],
    ["age of the data on this page", "#5eb1ff", agesUs.slice(0, -1)],
  ];
  series.forEach(([name, colour, values], place) => {
    Object.assign(pen, { fillStyle: colour, strokeStyle: colour, lineWidth: 3 });
    pen.fillText(name, LEFT + 240 * place, 22);
    pen.beginPath();
    const stride = (canvas.width - LEFT) / seconds;
    for (const [index, us] of values.entries())
      pen.lineTo(canvas.width - stride * (values.length - index), y(us));
    pen.stroke();
  });
}

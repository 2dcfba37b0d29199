// A figure over the last minutes. Its history lives in the page, so the server keeps none.

import { h, svg } from "./dom.js";
import { most } from "./format.js";
import { card } from "./widgets.js";

const KEPT_MS = 15 * 60_000;
const [WIDTH, HEIGHT] = [600, 100];

export class Series {
  /** @type {{time: number, value: number}[]} */
  points = [];

  /**
   * @param {number} time
   * @param {number} value
   */
  add(time, value) {
    this.points = [...this.points.filter((point) => time - point.time < KEPT_MS), { time, value }];
  }
}

/**
 * A round number at or above `peak`.
 * @param {number} peak
 * @param {boolean} isBinary
 */
function ceiling(peak, isBinary) {
  if (peak <= 2) return 2;
  if (isBinary) return 2 ** Math.ceil(Math.log2(peak));
  const unit = 10 ** Math.floor(Math.log10(peak));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= peak) ?? 10);
}

/**
 * @param {string} title
 * @param {Series} series
 * @param {(value: number) => string} show
 * @param {{unit: string, isBinary?: boolean}} scale
 */
export function chart(title, { points }, show, { unit, isBinary = false }) {
  const [first, last] = [points.at(0), points.at(-1)];
  const peak = most(points, (point) => point.value);
  const top = ceiling(peak, isBinary);
  const minutes = Math.max(1, Math.ceil(((last?.time ?? 0) - (first?.time ?? 0)) / 60_000));
  /** @param {number} time */
  const x = (time) => (WIDTH * (1 - ((last?.time ?? 0) - time) / (minutes * 60_000))).toFixed(1);
  const line = points.map((it) => `${x(it.time)},${(HEIGHT * (1 - it.value / top)).toFixed(1)}`);
  const area = first && [`${x(first.time)},${HEIGHT}`, ...line, `${WIDTH},${HEIGHT}`];
  const plot = svg(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}: at most ${show(peak)} ${unit} in the last ${minutes} min`,
    },
    svg("path", { class: "grid", d: [0, 50, 100].map((y) => `M0 ${y}H${WIDTH}`).join("") }),
    svg("polygon", { points: area?.join(" ") }),
    svg("polyline", { points: line.join(" ") }),
  );
  const now = last ? [h("strong", "reading", show(last.value)), ` ${unit}`] : "Measuring…";
  const levels = h(
    "div",
    "levels",
    [top, top / 2, 0].map((it) => h("span", {}, show(it))),
  );
  const times = h("div", "times", h("span", {}, `${minutes} min ago`), h("span", {}, "now"));
  return card(title, now, h("div", "chart", levels, plot, times));
}

// Rows a second, in and out, over the last minutes.

import { fill, html, svg } from "./dom.js";
import { perSecond } from "./values.js";

/** The plot widens from the first span to the second as samples come, in seconds. */
const [SHORTEST, LONGEST] = [15, 300];
const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [560, 170, 52, 10, 22];

/** @typedef {{time: number, in: number, out: number}} Sample */

export class Plot {
  element = html("div", { className: "plot" });
  /** @type {Sample[]} */
  #samples = [];

  constructor() {
    this.#draw(0);
  }

  /**
   * @param {number} rowsIn
   * @param {number} rowsOut
   */
  add(rowsIn, rowsOut) {
    const time = performance.now() / 1000;
    const kept = this.#samples.filter((sample) => time - sample.time <= LONGEST);
    this.#samples = [...kept, { time, in: rowsIn, out: rowsOut }];
    this.#draw(time);
  }

  /** @param {number} now */
  #draw(now) {
    const top = roundedUp(Math.max(1, ...this.#samples.flatMap((sample) => [sample.in, sample.out])));
    const span = Math.max(SHORTEST, now - (this.#samples[0]?.time ?? now));
    const x = (/** @type {number} */ age) => WIDTH - ((WIDTH - LEFT) * age) / span;
    const y = (/** @type {number} */ rate) => HEIGHT - BOTTOM - ((HEIGHT - BOTTOM - TOP) * rate) / top;
    const levels = [0, top / 2, top].flatMap((rate) => [
      svg("line", { x1: LEFT, x2: WIDTH, y1: y(rate), y2: y(rate) }),
      svg("text", { x: LEFT - 6, y: y(rate) + 4, "text-anchor": "end" }, perSecond(rate)),
    ]);
    const sides = /** @type {const} */ (["in", "out"]);
    const lines = sides.map((side) => {
      const points = this.#samples.map((sample) => `${x(now - sample.time)},${y(sample[side])}`);
      return svg("polyline", { class: side, points: points.join(" ") });
    });
    const ends = [
      svg("text", { x: LEFT, y: HEIGHT - 4 }, `${Math.round(span)} s ago`),
      svg("text", { x: WIDTH, y: HEIGHT - 4, "text-anchor": "end" }, "now"),
    ];
    const last = this.#samples.at(-1);
    const key = sides.map((side) => html("span", { className: side }, `${side} ${last ? perSecond(last[side]) : ""}`));
    const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Rows a second" };
    fill(this.element, html("p", {}, ...key), svg("svg", frame, ...levels, ...ends, ...lines));
  }
}

/** @param {number} value */
function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

// Lines of numbers over time, with a key that gives their values under the pointer.

import { fill, hint, html, svg } from "./dom.js";
import { timeOf } from "./values.js";

/**
 * @typedef {{time: number, value: number}} Point
 * @typedef {{name: string, points: Point[]}} Series its points are in the order of time
 * @typedef {{low: number, high: number}} Extent
 */

const HEIGHT = 220;
const MARGIN = { left: 56, right: 12, top: 10, bottom: 24 };
const COLOUR_COUNT = 8;
/** A line with no more points than this has a dot on each. */
const MAX_DOTS = 40;
const TIME_LABEL_WIDTH = 110;
const DAY_MS = 86_400_000;
const TIME_STEPS_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 8 });
const exact = new Intl.NumberFormat("en", { maximumSignificantDigits: 8 });

export class Plot {
  #key = html("div", { className: "key" });
  #drawing = html("div", { className: "drawing" });
  element = html("div", { className: "plot" }, this.#key, this.#drawing);
  /** @type {Series[]} */
  #series = [];
  /** @type {Extent | undefined} */
  #period;
  /** @type {Set<string>} */
  #hidden = new Set();
  /** @type {number | undefined} where the pointer is, in pixels from the left */
  #pointer;
  #options;

  /**
   * @param {{title: string, empty: string, isRate?: boolean, format?: (value: number) => string}} options
   *   a rate starts at zero, and holds from the point before up to its own
   */
  constructor(options) {
    this.#options = options;
    this.element.classList.toggle("rate", options.isRate === true);
    new ResizeObserver(() => requestAnimationFrame(() => this.#draw())).observe(this.#drawing);
    this.#drawing.onpointermove = (event) => this.#point(event.clientX - this.#drawing.getBoundingClientRect().left);
    this.#drawing.onpointerleave = () => this.#point(undefined);
  }

  /**
   * @param {Series[]} series
   * @param {Extent} [period] by default, that of the points
   */
  show(series, period) {
    this.#series = series;
    this.#period = period;
    this.#draw();
  }

  /** @param {number | undefined} pointer */
  #point(pointer) {
    this.#pointer = pointer;
    this.#draw();
  }

  #draw() {
    const width = this.#drawing.clientWidth;
    if (this.#series.every(({ points }) => points.length === 0)) {
      fill(this.#key);
      return fill(this.#drawing, hint(this.#options.empty));
    }
    if (width === 0) return;
    const visible = this.#series.filter(({ name }) => !this.#hidden.has(name));
    const period = this.#period ?? widened(extentOf(this.#series, "time"), 1000);
    const values = extentOf(visible, "value");
    const levels = levelsFor(this.#options.isRate ? { low: 0, high: Math.max(1, values.high) } : values);
    const x = scale(period, MARGIN.left, width - MARGIN.right);
    const y = scale({ low: levels[0] ?? 0, high: levels.at(-1) ?? 1 }, HEIGHT - MARGIN.bottom, MARGIN.top);
    const share = ((this.#pointer ?? NaN) - MARGIN.left) / (width - MARGIN.left - MARGIN.right);
    const pointed = share >= 0 && share <= 1 ? period.low + share * (period.high - period.low) : undefined;

    const frame = { width, height: HEIGHT, role: "img", "aria-label": this.#options.title };
    const lines = visible.map((series) => this.#line(series, period, x, y));
    const cursor =
      pointed !== undefined && svg("path", { class: "cursor", d: `M${x(pointed)},0 V${y(levels[0] ?? 0)}` });
    fill(this.#drawing, svg("svg", frame, valueAxis(levels, y, width), timeAxis(period, x, width), ...lines, cursor));
    this.#drawKey(pointed);
  }

  /**
   * @param {Series} series
   * @param {Extent} period
   * @param {(time: number) => number} x
   * @param {(value: number) => number} y
   */
  #line(series, period, x, y) {
    const points = thinned(series.points, x);
    const corners = points.flatMap(({ time, value }, index) => {
      const since = this.#options.isRate ? [points[index - 1]?.time ?? time] : [];
      return [...since, time].map((moment) => `${x(Math.max(moment, period.low)).toFixed(1)},${y(value).toFixed(1)}`);
    });
    const dotted = this.#options.isRate || points.length > MAX_DOTS ? [] : points;
    const dots = dotted.map(({ time, value }) => svg("circle", { cx: x(time), cy: y(value), r: 2.5 }));
    return svg(
      "g",
      { class: `line ${this.#colourOf(series)}` },
      svg("polyline", { points: corners.join(" ") }),
      ...dots,
    );
  }

  /** @param {Series} series */
  #colourOf(series) {
    return `colour-${this.#series.indexOf(series) % COLOUR_COUNT}`;
  }

  /** @param {number | undefined} time */
  #drawKey(time) {
    const { format = exact.format, isRate } = this.#options;
    const entries = this.#series.map((series) => {
      const { name, points } = series;
      const toggle = html("button", { type: "button", ariaPressed: String(!this.#hidden.has(name)) }, name);
      toggle.onclick = () => {
        if (!this.#hidden.delete(name)) this.#hidden.add(name);
        this.#draw();
        /** @type {HTMLElement | undefined} */ (this.#key.querySelectorAll("button")[entries.indexOf(entry)])?.focus();
      };
      const point = time === undefined ? (isRate ? undefined : points.at(-1)) : pointAt(points, time, isRate);
      /** @type {HTMLElement} */
      const entry = html("span", { className: this.#colourOf(series) }, toggle, point && format(point.value));
      return entry;
    });
    fill(this.#key, ...entries, time !== undefined && html("time", {}, timeOf(time)));
  }
}

/**
 * The point that is nearest to `time` or, of a rate, the one that holds then.
 * @param {Point[]} points
 * @param {number} time
 * @param {boolean} [isRate]
 */
function pointAt(points, time, isRate) {
  const after = points.find((point) => point.time >= time);
  const before = points.findLast((point) => point.time < time);
  if (isRate || !before) return after;
  return after && after.time - time < time - before.time ? after : before;
}

/**
 * Keeps the first, least, greatest and last point of each pixel's column, so that no spike is lost.
 * @param {Point[]} points
 * @param {(time: number) => number} x
 */
function thinned(points, x) {
  const columns = Map.groupBy(points, (point) => Math.round(x(point.time)));
  return [...columns.values()].flatMap((column) => {
    const least = column.reduce((best, point) => (point.value < best.value ? point : best));
    const greatest = column.reduce((best, point) => (point.value > best.value ? point : best));
    const kept = [column[0], least, greatest, column.at(-1)];
    return column.filter((point) => kept.includes(point));
  });
}

/**
 * @param {Series[]} series
 * @param {keyof Point} axis
 * @returns {Extent}
 */
function extentOf(series, axis) {
  const extent = { low: Infinity, high: -Infinity };
  for (const point of series.flatMap(({ points }) => points)) {
    extent.low = Math.min(extent.low, point[axis]);
    extent.high = Math.max(extent.high, point[axis]);
  }
  return extent.low <= extent.high ? extent : { low: 0, high: 1 };
}

/**
 * @param {Extent} extent
 * @param {number} margin what an extent without length gets on each side
 */
const widened = ({ low, high }, margin) => (low < high ? { low, high } : { low: low - margin, high: high + margin });

/** @type {(extent: Extent, start: number, end: number) => (value: number) => number} */
const scale =
  ({ low, high }, start, end) =>
  (value) =>
    start + ((value - low) / (high - low)) * (end - start);

/**
 * Round values that enclose the extent.
 * @param {Extent} extent
 */
function levelsFor(extent) {
  const { low, high } = widened(extent, Math.max(1, Math.abs(extent.low) / 10));
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= (high - low) / 4) ?? 10);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

/**
 * @param {number[]} levels
 * @param {(value: number) => number} y
 * @param {number} width
 */
function valueAxis(levels, y, width) {
  const marks = levels.flatMap((level) => [
    svg("line", { x1: MARGIN.left, x2: width - MARGIN.right, y1: y(level), y2: y(level) }),
    svg("text", { x: MARGIN.left - 8, y: y(level) + 4, "text-anchor": "end" }, compact.format(level)),
  ]);
  return svg("g", {}, ...marks);
}

/**
 * @param {Extent} period
 * @param {(time: number) => number} x
 * @param {number} width
 */
function timeAxis({ low, high }, x, width) {
  const least = (high - low) / Math.max(2, Math.floor(width / TIME_LABEL_WIDTH));
  const step = 1000 * (TIME_STEPS_SECONDS.find((it) => 1000 * it >= least) ?? 86400 * Math.ceil(least / DAY_MS));
  const zoneOffset = new Date(low).getTimezoneOffset() * 60_000;
  const labels = [];
  for (let time = Math.ceil((low - zoneOffset) / step) * step + zoneOffset; time <= high; time += step) {
    const fits = x(time) < width - TIME_LABEL_WIDTH / 4;
    if (fits) labels.push(svg("text", { x: x(time), y: HEIGHT - 6, "text-anchor": "middle" }, timeLabel(time, step)));
  }
  return svg("g", {}, ...labels);
}

/**
 * @param {number} time
 * @param {number} step between labels
 */
function timeLabel(time, step) {
  const date = new Date(time);
  const isMidnight = date.getHours() + date.getMinutes() + date.getSeconds() === 0;
  if (step >= DAY_MS || isMidnight) return date.toLocaleDateString(undefined, { month: "short", day: "numeric" });
  return date.toLocaleTimeString(undefined, { timeStyle: step < 60_000 ? "medium" : "short", hourCycle: "h23" });
}

// A plot of the numbers in rows of any shape. It guesses which column is the time, and which tells devices apart.

import { field, fill, hint, html } from "./dom.js";
import { Plot } from "./plot.js";
import { whole } from "./units.js";
import { shown } from "./values.js";

/** @typedef {import("./values.js").Row} Row */

const MAX_ROWS = 50_000;
const MAX_LINES = 16;
/** How many rows the kinds of the columns are judged by. */
const JUDGED_ROWS = 200;
const MAX_LABEL_LENGTH = 80;
const REDRAW_MS = 300;
const TIME_NAME = /^(_?time|t|ts|at|timestamp|window_(start|end)|event_time)$|_(time|at|ts)$/i;
const DATE_TIME = /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d/;
/** The years 2001 to 2286, in seconds since 1970. */
const EPOCH_SECONDS = { low: 1e9, high: 1e10 };

export class RowPlot {
  #plot = new Plot({ title: "The numbers over time", empty: "No numbers to plot." });
  #time = new ColumnChoice(() => this.#draw());
  #split = new ColumnChoice(() => this.#draw());
  #remark = html("div");
  element = html(
    "div",
    { hidden: true, className: "row-plot" },
    this.#plot.element,
    html("div", { className: "bar" }, field("Time", this.#time.element), field("A line for each", this.#split.element)),
    this.#remark,
  );
  /** @type {{row: Row, arrival: number | undefined}[]} */
  #entries = [];
  #dropped = 0;
  #isDue = false;

  clear() {
    this.#entries = [];
    this.#dropped = 0;
    this.#drawSoon();
  }

  /**
   * @param {Row} row
   * @param {number} [arrival] when it came, if that is known
   */
  add(row, arrival) {
    this.#entries.push({ row: Object.fromEntries(Object.entries(row).filter(isPlottable)), arrival });
    if (this.#entries.length > MAX_ROWS) this.#dropped += this.#entries.splice(0, MAX_ROWS / 10).length;
    this.#drawSoon();
  }

  #drawSoon() {
    if (!this.#isDue) setTimeout(() => this.#draw(), REDRAW_MS);
    this.#isDue = true;
  }

  #draw() {
    this.#isDue = false;
    const rows = this.#entries.slice(-JUDGED_ROWS).map(({ row }) => row);
    const { times, numbers, labels } = kindsOf(rows);
    const hasArrivals = this.#entries[0]?.arrival !== undefined;
    this.element.hidden = numbers.length === 0 || (times.length === 0 && !hasArrivals);
    if (this.element.hidden) return;
    this.#time.offer(hasArrivals ? "of arrival" : undefined, times, hasArrivals ? "" : times[0]);
    // A column with one value, such as the site, would join the readings of all devices into one line.
    const varying = labels.find((name) => new Set(rows.flatMap((row) => row[name] ?? [])).size > 1);
    this.#split.offer("column", [...labels, ...numbers], varying ?? labels[0]);

    const series = this.#seriesOf(numbers.filter((name) => name !== this.#split.element.value));
    this.#plot.show(series.slice(0, MAX_LINES));
    fill(
      this.#remark,
      series.length > MAX_LINES && hint(`Only ${MAX_LINES} of ${whole(series.length)} lines are drawn.`),
      this.#dropped > 0 && hint(`The first ${whole(this.#dropped)} rows are not drawn. A window makes fewer rows.`),
    );
  }

  /**
   * @param {string[]} columns
   * @returns {import("./plot.js").Series[]}
   */
  #seriesOf(columns) {
    const timeColumn = this.#time.element.value;
    const splitColumn = this.#split.element.value;
    /** @type {Map<string, import("./plot.js").Point[]>} */
    const lines = new Map();
    for (const { row, arrival } of this.#entries) {
      const time = timeColumn ? timeIn(row[timeColumn]) : arrival;
      if (time === undefined) continue;
      for (const column of columns) {
        const value = row[column];
        if (typeof value !== "number") continue;
        const name = splitColumn ? `${column}, ${shown(row[splitColumn] ?? null)}` : column;
        if (!lines.has(name)) lines.set(name, []);
        lines.get(name)?.push({ time, value });
      }
    }
    const series = [...lines].map(([name, points]) => ({ name, points: points.sort((a, b) => a.time - b.time) }));
    return series.sort((left, right) => left.name.localeCompare(right.name, "en", { numeric: true }));
  }
}

/** @param {[string, unknown]} column */
const isPlottable = ([, value]) =>
  typeof value === "number" || (typeof value === "string" && value.length <= MAX_LABEL_LENGTH);

/** A choice among columns, which follows a guess until the user has chosen. */
class ColumnChoice {
  element = html("select");
  /** @type {string | undefined} */
  #chosen;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.element.onchange = () => {
      this.#chosen = this.element.value;
      onChange();
    };
  }

  /**
   * @param {string | undefined} none the label of choosing no column, if that can be done
   * @param {string[]} columns
   * @param {string} guess
   */
  offer(none, columns, guess = "") {
    const values = none === undefined ? columns : ["", ...columns];
    fill(this.element, ...values.map((value) => html("option", { value }, value || none)));
    this.element.value = this.#chosen !== undefined && values.includes(this.#chosen) ? this.#chosen : guess;
  }
}

/**
 * Sorts columns into times, numbers, and texts with few enough values to have a line each.
 * @param {Row[]} rows
 */
function kindsOf(rows) {
  /** @type {Record<"times" | "numbers" | "labels", string[]>} */
  const kinds = { times: [], numbers: [], labels: [] };
  for (const name of new Set(rows.flatMap(Object.keys))) {
    const values = rows.map((row) => row[name]).filter((value) => value != null);
    const isLikeTime = (/** @type {unknown} */ value) =>
      timeIn(value) !== undefined && (typeof value === "string" || Number(value) > 1e12 || TIME_NAME.test(name));
    if (values.length === 0) continue;
    if (values.every(isLikeTime)) kinds.times.push(name);
    else if (values.some((value) => typeof value === "number")) kinds.numbers.push(name);
    else if (values.every((value) => typeof value === "string") && new Set(values).size <= MAX_LINES) {
      kinds.labels.push(name);
    }
  }
  return kinds;
}

/**
 * @param {unknown} value a date and time in text, or seconds or milliseconds since 1970
 * @returns {number | undefined} milliseconds since 1970
 */
function timeIn(value) {
  if (typeof value === "string") return (DATE_TIME.test(value) && Date.parse(value)) || undefined;
  if (typeof value !== "number") return undefined;
  const perSecond = [1, 1000].find((unit) => value >= EPOCH_SECONDS.low * unit && value < EPOCH_SECONDS.high * unit);
  return perSecond && (value * 1000) / perSecond;
}

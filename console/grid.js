// Rows as a table, whether they are all there or still arriving.

import { fill, hint, html, table } from "./dom.js";
import { counted, shown } from "./values.js";

/** @typedef {import("./values.js").Row} Row */

const MOST_COLUMNS = 60;
const MOST_ROWS = 1000;
const LATEST_ROWS = 200;
const LONGEST_CELL = 2000;
const REDRAW_MS = 100;

/** @param {Row[]} rows */
export const columnsOf = (rows) => [...new Set(rows.flatMap(Object.keys))].slice(0, MOST_COLUMNS);

/** @param {unknown} value */
export function cell(value) {
  const text = shown(value);
  const className = value == null ? "absent" : typeof value === "string" ? "text" : "value";
  return html("span", { className }, text.length > LONGEST_CELL ? `${text.slice(0, LONGEST_CELL)}…` : text);
}

/** @param {Row[]} rows */
function rowTable(rows) {
  const columns = columnsOf(rows);
  const cells = rows.map((row) => columns.map((name) => cell(Object.hasOwn(row, name) ? row[name] : undefined)));
  return rows.length > 0 && table(columns, cells);
}

/** @param {Row[]} rows */
export function grid(rows) {
  const rest = rows.length > MOST_ROWS ? `; the first ${MOST_ROWS} are shown.` : ".";
  return html("div", {}, hint(counted(rows.length, "row") + rest), rowTable(rows.slice(0, MOST_ROWS)));
}

/** The latest rows of a stream, the newest on top. */
export class LiveGrid {
  element = html("div");
  /** @type {Row[]} */
  #latest = [];
  #total = 0;
  #missed = 0;
  #isDue = false;

  /** @param {string} noun what a row is called */
  constructor(noun) {
    this.noun = noun;
    this.#draw();
  }

  /** @param {Row} row */
  add(row) {
    this.#latest.unshift(row);
    this.#latest.length = Math.min(this.#latest.length, LATEST_ROWS);
    this.#total++;
    this.#drawSoon();
  }

  /** @param {number} count */
  miss(count) {
    this.#missed += count;
    this.#drawSoon();
  }

  #drawSoon() {
    if (!this.#isDue) setTimeout(() => this.#draw(), REDRAW_MS);
    this.#isDue = true;
  }

  #draw() {
    this.#isDue = false;
    const seen = this.#total === 0 ? `No ${this.noun}s yet.` : `${counted(this.#total, this.noun)}, the latest first.`;
    const missed = this.#missed > 0 && ` ${counted(this.#missed, "other")} came too fast to show.`;
    fill(this.element, hint(seen, missed), rowTable(this.#latest));
  }
}

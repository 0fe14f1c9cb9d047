// What a watch shows: the answer to a query that ends, or the latest of one that goes on.

import { button, hint, html } from "./dom.js";
import { Grid, columnsOf } from "./grid.js";
import { cellsOf } from "./json-text.js";
import { counted } from "./values.js";

/**
 * @typedef {import("./api.js").ServerEvent} ServerEvent
 * @typedef {import("./json-text.js").Cells} Cells
 *
 * @typedef {object} View takes a watch's events
 * @property {HTMLElement} element
 * @property {(event: ServerEvent) => boolean} add returns false once it wants no more
 * @property {(count: number) => void} miss
 * @property {(share: number) => void} [advance] is told what share of a recording has been read
 * @property {(isWhole: boolean) => void} finish
 */

const REDRAW_MS = 200;
const LATEST_ROWS = 200;
const MAX_ROWS = 100_000;
const MAX_CHARACTERS = 32_000_000;

/**
 * Makes a function that has `draw` called soon, and once for many calls.
 * @param {() => void} draw
 */
function throttled(draw) {
  let isDue = false;
  const run = () => {
    isDue = false;
    draw();
  };
  return () => {
    if (!isDue) setTimeout(run, REDRAW_MS);
    isDue = true;
  };
}

/**
 * The rows of a query that ends, from the first on.
 * @implements {View}
 */
export class Answer {
  /** @type {Cells[]} */
  #rows = [];
  #characters = 0;
  #progress = "";
  #missed = 0;
  /** @type {"reading" | "full" | "broken" | "finished"} */
  #stage = "reading";
  #status = hint();
  #grid = new Grid();
  #drawSoon = throttled(() => this.#draw());
  element = html("div", {}, this.#status, this.#grid.element);

  /** @param {string[]} columns */
  constructor(columns) {
    this.columns = columns;
    this.#draw();
  }

  /** @param {ServerEvent} event */
  add({ text }) {
    this.#drawSoon();
    if (this.#rows.length === MAX_ROWS || this.#characters > MAX_CHARACTERS) this.#stage = "full";
    if (this.#stage === "full") return false;
    this.#rows.push(cellsOf(text));
    this.#characters += text.length;
    return true;
  }

  /** @param {number} count */
  miss(count) {
    this.#missed += count;
  }

  /** @param {number} share */
  advance(share) {
    this.#progress = ` ${Math.floor(100 * share)}%`;
    this.#drawSoon();
  }

  /** @param {boolean} isWhole */
  finish(isWhole) {
    if (this.#stage === "reading") this.#stage = isWhole ? "finished" : "broken";
    this.#draw();
  }

  #draw() {
    const cut = `Only the first ${counted(this.#rows.length, "row")} are here. Narrow the query, or aggregate.`;
    const missed = this.#missed > 0 ? ` ${counted(this.#missed, "row")} came too fast to show.` : "";
    const broken = "The query did not finish, so rows may be missing.";
    const statuses = { reading: `Reading…${this.#progress}`, full: cut, broken, finished: "" };
    this.#status.textContent = statuses[this.#stage] + missed;
    this.#status.hidden = this.#status.textContent === "";
    this.#grid.element.hidden = this.#stage === "reading" && this.#rows.length === 0;
    this.#grid.show(this.#rows, columnsOf(this.#rows, this.columns));
  }
}

/**
 * The latest results of a stream, the newest on top. The rows of one result stay together and in their order.
 * @implements {View}
 */
export class Feed {
  /** @type {{events: ServerEvent[], characters: number}[]} the oldest first */
  #results = [];
  #heldRows = 0;
  #heldCharacters = 0;
  #total = 0;
  #missed = 0;
  /** The last rows of results that are too large to hold. */
  #cut = 0;
  #isPaused = false;
  #status = hint();
  #pause = button("Pause", () => this.#setPaused(!this.#isPaused));
  #drawSoon = throttled(() => this.#draw());

  /**
   * @param {string} noun what a row is called
   * @param {{element: HTMLElement, show: (results: ServerEvent[][]) => void}} list is given the newest first
   */
  constructor(noun, list) {
    this.noun = noun;
    this.list = list;
    this.element = html("div", {}, html("div", { className: "grid-foot" }, this.#status, this.#pause), list.element);
    this.#draw();
  }

  /** @param {ServerEvent} event */
  add(event) {
    this.#total++;
    this.#drawSoon();
    let result = event.name === "continued" ? this.#results.at(-1) : undefined;
    if (!result) this.#results.push((result = { events: [], characters: 0 }));
    if (result.events.length === MAX_ROWS || result.characters > MAX_CHARACTERS) {
      this.#cut++;
      return true;
    }
    result.events.push(event);
    result.characters += event.text.length;
    this.#heldRows++;
    this.#heldCharacters += event.text.length;
    while (this.#results.length > 1 && (this.#heldRows > LATEST_ROWS || this.#heldCharacters > MAX_CHARACTERS)) {
      const oldest = this.#results.shift();
      this.#heldRows -= oldest?.events.length ?? 0;
      this.#heldCharacters -= oldest?.characters ?? 0;
    }
    return true;
  }

  /** @param {number} count */
  miss(count) {
    this.#missed += count;
    this.#drawSoon();
  }

  finish() {
    this.#pause.hidden = !this.#isPaused;
    this.#draw();
  }

  /** @param {boolean} isPaused */
  #setPaused(isPaused) {
    this.#isPaused = isPaused;
    this.#pause.textContent = isPaused ? "Resume" : "Pause";
    this.#draw();
  }

  #draw() {
    const order = this.#results.some(({ events }) => events.length > 1)
      ? "the latest result first"
      : "the latest first";
    const sentences = [
      this.#total === 0 ? `No ${this.noun}s yet.` : `${counted(this.#total, this.noun)}, ${order}.`,
      this.#missed > 0 && `${counted(this.#missed, "other")} came too fast to show.`,
      this.#cut > 0 && `${counted(this.#cut, this.noun)} at the end of a large result cannot be shown.`,
      this.#isPaused && "The list is paused.",
    ];
    this.#status.textContent = sentences.filter(Boolean).join(" ");
    if (this.#isPaused) return;
    this.list.element.hidden = this.#total === 0;
    this.list.show(this.#results.map(({ events }) => events).reverse());
  }
}

/** A live query's results, for a `Feed`. */
export class ResultList {
  #grid = new Grid();
  /** @type {WeakMap<ServerEvent, Cells>} */
  #cells = new WeakMap();
  element = html("div", { className: "feed" }, this.#grid.element);

  /** @param {string[]} columns */
  constructor(columns) {
    this.columns = columns;
  }

  /** @param {ServerEvent[][]} results */
  show(results) {
    const groups = results.map((events) => events.map((event) => this.#cellsOf(event)));
    const rows = groups.flat();
    const starts = groups.length < rows.length ? groups.slice(1).flatMap((group) => group.slice(0, 1)) : [];
    // The oldest rows settle the order, so that a new row moves no column.
    this.#grid.show(rows, columnsOf(rows.toReversed(), this.columns), new Set(starts));
  }

  /** @param {ServerEvent} event */
  #cellsOf(event) {
    const cells = this.#cells.get(event) ?? cellsOf(event.text);
    this.#cells.set(event, cells);
    return cells;
  }
}

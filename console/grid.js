// Rows as a table, with every column, in the order in which the query gave them.

import { csvOf } from "./csv.js";
import { button, download, html } from "./dom.js";
import { isJson, textOf } from "./json-text.js";
import { PAGE_ROWS, Pager } from "./pager.js";
import { excerpt, openViewer, visible } from "./viewer.js";

/**
 * @typedef {import("./json-text.js").Cells} Cells
 * @typedef {import("./values.js").Row} Row
 */

/** A page of very wide rows has fewer of them, so that it is drawn in time. */
const MAX_PAGE_CELLS = 20_000;

/**
 * The known columns and those of the rows. One that only later rows have stands where they have it.
 * @param {Cells[]} rows
 * @param {string[]} known
 */
export function columnsOf(rows, known = []) {
  const columns = [...new Set(known)];
  const seen = new Set(columns);
  for (const row of rows) {
    /** @type {string[]} */
    let unplaced = [];
    for (const name of row.keys()) {
      if (!seen.has(name)) unplaced.push(name);
      else if (unplaced.length > 0) {
        columns.splice(columns.indexOf(name), 0, ...unplaced);
        unplaced = [];
      }
      seen.add(name);
    }
    columns.push(...unplaced);
  }
  return columns;
}

/**
 * @param {string | undefined} json nothing where the row lacks the column
 * @param {string} name of the column
 * @param {string} [type] as declared, which leaves no doubt what a string is
 */
export function jsonCell(json, name, type) {
  if (json === undefined || json === "null") return html("span", { className: "absent" }, json);
  const text = textOf(json);
  const isText = json.startsWith('"') && !/^(decimal|datetime|bytea)/.test(type ?? "");
  const start = excerpt(text);
  const element = html("span", { className: isText ? "text" : "value" }, ...visible(start));
  // Quotes tell "21.5" from 21.5, and show where blank text begins and ends.
  const isUntyped = type === undefined || type === "json";
  if (isText && (text === "" || text !== text.trim() || (isUntyped && isJson(start)))) element.classList.add("quoted");
  if (start === text) return element;
  // With the text as its value, `fill` tells this button from that of another text with the same start.
  const more = Object.assign(
    button("Show all", () => openViewer(name, text), "link"),
    { value: text },
  );
  return html("span", {}, element, "… ", more);
}

/** @param {unknown} value */
export const cell = (value) => jsonCell(JSON.stringify(value), "Value");

/**
 * Gives `parent` these children without moving those that stay, which keeps a selection or a click in them.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * @param {Node} head
 * @param {Node} body
 */
export const frame = (head, body) =>
  html("div", { className: "scroll grid", tabIndex: 0 }, html("table", {}, html("thead", {}, head), body));

/** A paged table, whose rows may be replaced as more arrive. */
export class Grid {
  /** @type {Cells[]} */
  #rows = [];
  /** @type {string[]} */
  #columns = [];
  /** @type {WeakMap<Cells, HTMLElement>} */
  #lines = new WeakMap();
  /** @type {Set<Cells>} */
  #resultStarts = new Set();
  #head = html("tr");
  #body = html("tbody");
  #frame = frame(this.#head, this.#body);
  #pager = new Pager("row", () => {
    this.#draw();
    this.#frame.scrollTop = 0;
  });
  #download = button("Download CSV", () => download("rows.csv", csvOf(this.#rows, this.#columns)));
  element = html("div", {}, this.#frame, html("div", { className: "grid-foot" }, this.#pager.element, this.#download));

  /**
   * @param {Cells[]} rows
   * @param {string[]} columns
   * @param {Set<Cells>} resultStarts the rows that get a rule above them
   */
  show(rows, columns, resultStarts = new Set()) {
    this.#rows = rows;
    this.#resultStarts = resultStarts;
    if (columns.length !== this.#columns.length || columns.some((name, at) => name !== this.#columns[at])) {
      this.#columns = columns;
      this.#lines = new WeakMap();
      this.#head.replaceChildren(...columns.map((name) => html("th", {}, ...visible(name))));
    }
    this.#draw();
  }

  #draw() {
    const size = Math.min(PAGE_ROWS, Math.ceil(MAX_PAGE_CELLS / this.#columns.length));
    const lines = this.#pager.slice(this.#rows, size).map((row) => this.#line(row));
    arrange(this.#body, lines);
    this.#frame.hidden = this.#columns.length === 0;
    this.#download.hidden = this.#rows.length === 0;
  }

  /** @param {Cells} row */
  #line(row) {
    const column = (/** @type {string} */ name) => html("td", {}, jsonCell(row.get(name), name));
    const line = this.#lines.get(row) ?? html("tr", {}, ...this.#columns.map(column));
    line.classList.toggle("starts-result", this.#resultStarts.has(row));
    this.#lines.set(row, line);
    return line;
  }
}

/**
 * @param {Row | Cells} row
 * @returns {Cells}
 */
const asCells = (row) =>
  row instanceof Map ? row : new Map(Object.entries(row).map(([name, value]) => [name, JSON.stringify(value)]));

/**
 * A table of rows that are all here. Put it in place with `replaceChildren`, since `fill` would part it from its buttons.
 * @param {(Row | Cells)[]} rows
 * @param {string[]} [columns] those that are known, in order
 */
export function grid(rows, columns) {
  const cells = rows.map(asCells);
  const table = new Grid();
  table.show(cells, columnsOf(cells, columns));
  return table.element;
}

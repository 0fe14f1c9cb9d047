// A list that sorts and filters. The address holds both, so that Back and a reload keep them.

import { button, field, fill, hint, html } from "./dom.js";
import { remember } from "./location.js";
import { counted } from "./values.js";

/**
 * @template Item
 * @typedef {object} Column
 * @property {string} title
 * @property {(item: Item) => import("./dom.js").Child} cell
 * @property {(item: Item) => string | number} [order] what it sorts by; numbers start with the largest
 * @property {string} [className]
 */

const PAGE_LENGTH = 200;
const collator = new Intl.Collator("en", { numeric: true, sensitivity: "base" });

/** @template Item */
export class List {
  element = html("div", { className: "list" });
  #search = html("input", { type: "search" });
  /** The search box with its label, for the page's bar. */
  searchField = field("Find", this.#search);
  #body = html("tbody");
  #footer = html("div");
  /** @type {Item[]} */
  #items = [];
  #limit = PAGE_LENGTH;
  #options;
  #headings;
  #table;
  /** The title of the column that sorts, with `-` in front for the reverse. */
  #sort;

  /**
   * @param {URLSearchParams} parameters
   * @param {{noun: string, columns: Column<Item>[], sort: string, text: (item: Item) => string}} options
   *   `text` is what a search looks in
   */
  constructor(parameters, options) {
    this.#options = options;
    this.#sort = parameters.get("sort") ?? options.sort;
    this.#search.value = parameters.get("find") ?? "";
    this.#search.oninput = () => {
      remember({ find: this.#search.value });
      this.#draw();
    };
    this.#headings = options.columns.map(({ title, order, className = "" }) =>
      html("th", { className, scope: "col" }, order ? button(title, () => this.#sortBy(title)) : title),
    );
    this.#table = html("table", { hidden: true }, html("thead", {}, html("tr", {}, ...this.#headings)), this.#body);
    this.element.append(this.#table, this.#footer);
  }

  /** @param {Item[]} items */
  show(items) {
    this.#items = items;
    this.#draw();
  }

  /** @param {string} title */
  #sortBy(title) {
    this.#sort = this.#sort === title ? `-${title}` : title;
    remember({ sort: this.#sort });
    this.#draw();
  }

  #draw() {
    const { noun, columns, text } = this.#options;
    const words = this.#search.value.toLowerCase().split(/\s+/);
    const found = this.#items.filter((item) => words.every((word) => text(item).toLowerCase().includes(word)));
    this.#sortInPlace(found);
    const rows = found.slice(0, this.#limit).map((item) => html("tr", {}, ...columns.map((it) => cellOf(it, item))));
    fill(this.#body, ...rows);
    this.#table.hidden = rows.length === 0;

    const total = counted(this.#items.length, noun);
    const more = button("Show more", () => {
      this.#limit += PAGE_LENGTH;
      this.#draw();
    });
    const count = rows.length < this.#items.length ? `${rows.length.toLocaleString("en")} of ${total}.` : `${total}.`;
    fill(this.#footer, hint(this.#items.length > 0 ? count : `No ${noun}s here.`), rows.length < found.length && more);
  }

  /** @param {Item[]} items */
  #sortInPlace(items) {
    const sign = this.#sort.startsWith("-") ? -1 : 1;
    const index = this.#options.columns.findIndex(({ title }) => title === this.#sort.replace(/^-/, ""));
    const order = this.#options.columns[index]?.order;
    const name = this.#options.columns[0]?.order;
    if (!order || !name) return;
    items.sort((left, right) => sign * compare(order(left), order(right)) || compare(name(left), name(right)));
    const isNumeric = items[0] !== undefined && typeof order(items[0]) === "number";
    const direction = sign > 0 === isNumeric ? "descending" : "ascending";
    this.#headings.forEach((heading, position) => (heading.ariaSort = position === index ? direction : null));
  }
}

/**
 * @param {string | number} left
 * @param {string | number} right
 */
const compare = (left, right) =>
  typeof left === "number" ? Number(right) - left : collator.compare(left, String(right));

/**
 * @template Item
 * @param {Column<Item>} column
 * @param {Item} item
 */
function cellOf({ title, cell, className = "" }, item) {
  const element = html("td", { className }, cell(item) || null);
  // On a phone the cells stack, and each shows its own title.
  element.dataset.title = title;
  return element;
}

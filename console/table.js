// One table: a page of its rows, with search, sorting, and the ways to change it.

import { call } from "./api.js";
import { Notice, ask, button, field, form, hint, html } from "./dom.js";
import { columnsOf, frame, jsonCell } from "./grid.js";
import { cellsOf, itemsOf, textOf } from "./json-text.js";
import { remember } from "./location.js";
import { PAGE_ROWS, Pager, lastOffset } from "./pager.js";
import { RowForm, changeRow } from "./row-form.js";
import { isAdmin } from "./session.js";
import { ImportForm, openDownload } from "./transfer.js";
import { counted, timeOf } from "./values.js";

/**
 * @typedef {import("./json-text.js").Cells} Cells
 * @typedef {import("./cell-input.js").Column} Column
 * @typedef {{search: string, where: string, sort: string, descending: string, offset: string}} Selection
 */

const SEARCH_DELAY_MS = 250;
/** @type {Selection} */
const EVERYTHING = { search: "", where: "", sort: "", descending: "", offset: "" };

export class TableView {
  #search = html("input", { type: "search", placeholder: "any text" });
  #where = html("input", { className: "typed", placeholder: "a condition in SQL", spellcheck: false });
  /** Why the rows could not be read. */
  #problem = new Notice();
  /** What came of the last change. It floats, so that it is seen from any row. */
  #report = new Notice();
  #head = html("tr");
  #body = html("tbody");
  #frame = frame(this.#head, this.#body);
  #empty = hint();
  #readAt = hint();
  #pager = new Pager("row", () => this.#select({ offset: String(this.#pager.offset) }));
  /** @type {Selection} that of the rows that are shown, so one that the server has taken */
  #selection = EVERYTHING;
  /** @type {Cells[]} */
  #rows = [];
  #total = 0;
  #loading = new AbortController();

  /**
   * @param {import("./tables.js").Summary} summary
   * @param {URLSearchParams} parameters
   * @param {AbortSignal} leaving
   */
  constructor(summary, parameters, leaving) {
    this.summary = summary;
    this.leaving = leaving;
    const holdsRows = summary.rows !== null;
    this.isWritable = holdsRows && isAdmin();
    const title = html("h1", {}, summary.name, " ", html("span", { className: "badge" }, summary.kind));
    const commands = [
      isAdmin() && summary.kind === "keyed table" && button("Drop", () => this.#drop(), "bad"),
      holdsRows && button("Download", () => openDownload(summary.name)),
      this.isWritable && button("Import", () => new ImportForm(summary, (report) => this.#changed(report))),
      this.isWritable && button("Add a row", () => this.#edit(undefined), "main"),
    ];
    const find = () => this.#select({ search: this.#search.value, where: this.#where.value.trim(), offset: "" });
    const filters = form(find, field("Search", this.#search), field("Where", this.#where), html("button", {}, "Show"));
    filters.classList.add("filters");
    let searchTimer = 0;
    this.#search.oninput = () => {
      clearTimeout(searchTimer);
      searchTimer = setTimeout(() => this.#select({ search: this.#search.value, offset: "" }), SEARCH_DELAY_MS);
    };
    this.#frame.hidden = true;
    this.elements = [
      html("div", { className: "bar" }, title, ...commands),
      filters,
      this.#problem.element,
      this.#frame,
      this.#empty,
      html("div", { className: "grid-foot" }, this.#pager.element, this.#readAt),
      html("div", { className: "floating", onclick: () => this.#report.say("") }, this.#report.element),
    ];
    this.#search.value = parameters.get("search") ?? "";
    this.#where.value = parameters.get("where") ?? "";
    this.#select(Object.fromEntries(Object.keys(this.#selection).map((name) => [name, parameters.get(name) ?? ""])));
  }

  /**
   * Shows the rows of a changed selection. If that is refused, the rows and their selection stay.
   * @param {Partial<Selection>} change
   */
  async #select(change) {
    this.#loading.abort();
    this.#loading = new AbortController();
    const signal = AbortSignal.any([this.#loading.signal, this.leaving]);
    const wanted = { ...this.#selection, ...change };
    this.#frame.ariaBusy = "true";
    if (Object.keys(change).length > 0) this.#report.say("");
    try {
      const { rows, total } = await readPage(this.summary.name, wanted, signal);
      signal.throwIfAborted();
      if (rows.length === 0 && Number(wanted.offset) > 0) {
        const offset = Math.min(lastOffset(total, PAGE_ROWS), Math.max(0, Number(wanted.offset) - PAGE_ROWS));
        return void this.#select({ ...change, offset: String(offset) });
      }
      if (Object.keys(change).length > 0) this.#frame.scrollTop = 0;
      this.#selection = wanted;
      this.#rows = rows;
      this.#total = total;
      remember({ ...wanted, offset: wanted.offset === "0" ? "" : wanted.offset });
      const isWhereUnused = this.#where.value.trim() !== wanted.where;
      this.#problem.say(isWhereUnused ? "These rows do not go by what Where now holds. Press Show." : "", "warning");
      this.#draw();
    } catch (error) {
      if (signal.aborted) return;
      const stale = this.#frame.hidden ? "" : "\nThe rows below are those from before.";
      this.#problem.say(`${error instanceof Error ? error.message : error}${stale}`, "bad");
      this.#pager.offset = Number(this.#selection.offset);
    }
    this.#frame.ariaBusy = null;
  }

  /** @returns {Column[]} */
  #columns() {
    const { key, columns } = this.summary;
    const types = new Map(columns);
    const names = columnsOf(this.#rows, [...types.keys()]);
    const ordered = types.size > 0 ? [...new Set([...names, ...key])] : [...new Set([...key, ...names])];
    return ordered.map((name) => ({
      name,
      type: types.get(name),
      isKey: key.includes(name),
      example: this.#rows.map((row) => row.get(name)).find((json) => json !== undefined && json !== "null"),
    }));
  }

  #draw() {
    const columns = this.#columns();
    const cells = (/** @type {Cells} */ row) =>
      columns.map(({ name, type }) => html("td", {}, jsonCell(row.get(name), name, type)));
    const corner = this.isWritable ? [html("th", { className: "pinned" })] : [];
    this.#head.replaceChildren(...columns.map((column) => this.#heading(column)), ...corner);
    this.#body.replaceChildren(...this.#rows.map((row) => html("tr", {}, ...cells(row), this.#commands(row))));
    this.#frame.hidden = false;
    this.#empty.hidden = this.#total > 0;
    const isNarrowed = this.#selection.search.trim() !== "" || this.#selection.where !== "";
    const remedy = this.isWritable ? " Add one, or import a file." : "";
    this.#empty.textContent = isNarrowed ? "No row matches." : `There are no rows yet.${remedy}`;
    this.#pager.offset = Number(this.#selection.offset);
    this.#pager.show(this.#total);
    this.#pager.element.hidden = this.#total === 0;
    const refresh = button("Refresh", () => this.#select({}), "link");
    this.#readAt.replaceChildren(`Read at ${timeOf(Date.now())}. `, refresh);
  }

  /** @param {Column} column */
  #heading({ name, type, isKey }) {
    const isSorted = this.#selection.sort === name;
    const isDescending = isSorted && this.#selection.descending !== "";
    const sort = () => this.#select({ sort: name, descending: isSorted && !isDescending ? "true" : "", offset: "" });
    const details = [isKey && "key", type].filter(Boolean).join(", ");
    const ariaSort = isSorted ? (isDescending ? "descending" : "ascending") : null;
    const caption = html("span", { className: "type", title: details }, details);
    return html("th", { ariaSort }, button(name, sort, "sorter"), caption);
  }

  /** @param {Cells} row */
  #commands(row) {
    if (!this.isWritable) return null;
    const buttons = [button("Edit", () => this.#edit(row)), button("Delete", () => this.#delete(row), "bad")];
    return html("td", { className: "pinned" }, html("span", { className: "commands" }, ...buttons));
  }

  /** @param {Cells | undefined} row */
  #edit(row) {
    this.#report.say("");
    new RowForm(this.summary.name, this.#columns(), row, () => this.#changed(row ? "1 row changed." : "1 row added."));
  }

  /** @param {Cells} row */
  async #delete(row) {
    const key = [...row].filter(([name]) => this.summary.key.includes(name));
    const named = key.map(([name, json]) => `${name} ${textOf(json)}`).join(", ");
    if (!(await ask("Delete this row?", [html("p", {}, `The row with ${named} will be gone.`)], "Delete the row")))
      return;
    try {
      if (await changeRow(this.summary.name, "DELETE", key)) return this.#changed("1 row deleted.");
      this.#report.say("No row was deleted. It had gone already.", "warning");
      this.#select({});
    } catch (error) {
      this.#report.say(error instanceof Error ? error.message : String(error), "bad");
    }
  }

  #drop() {
    return this.#report.attempt(async () => {
      const { name } = this.summary;
      const { total } = await readPage(name, EVERYTHING, this.leaving);
      const cost = html("p", {}, `This deletes its definition and ${counted(total, "row")} for good.`);
      if (!(await ask(`Drop the table ${name}?`, [cost], "Drop the table"))) return;
      await call("DELETE", `tables/${encodeURIComponent(name)}`);
      location.hash = "#/tables";
    });
  }

  /** @param {string} report */
  #changed(report) {
    this.#report.flash(report);
    this.#select({});
  }
}

/**
 * @param {string} table
 * @param {Selection} selection
 * @param {AbortSignal} signal
 */
async function readPage(table, selection, signal) {
  const parameters = new URLSearchParams(Object.entries(selection).filter(([, value]) => value !== ""));
  parameters.set("limit", String(PAGE_ROWS));
  const page = cellsOf(await call("GET", `tables/${encodeURIComponent(table)}/rows?${parameters}`, undefined, signal));
  return { rows: itemsOf(page.get("rows") ?? "[]").map(cellsOf), total: Number(page.get("total")) };
}

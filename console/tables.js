// Browses and edits tables, through the same SQL that a user would write.

import { get, runSql } from "./api.js";
import { Notice, address, button, field, fill, form, hint, html, keepFresh, table } from "./dom.js";
import { cell, columnsOf } from "./grid.js";
import { counted, entered, identifier, literal, shown } from "./values.js";

/**
 * @typedef {import("./values.js").Row} Row
 * @typedef {{name: string, kind: string, key: string[], columns: [string, string][], rows: number | null}} Summary
 */

const PAGE_ROWS = 200;
const MOST_ROWS = 2000;

/** @type {import("./main.js").Page} */
export function tablesPage(parameters, leaving) {
  const name = parameters.get("name");
  const content = html("div");
  if (name !== null) {
    const notice = new Notice();
    notice.attempt(async () => {
      const summary = (await summaries()).find((summary) => summary.name === name);
      if (!summary) throw new Error(`There is no table ${name}.`);
      content.append(...new Browser(summary).elements);
    });
    return [notice.element, content];
  }
  const problem = keepFresh(leaving, async () => {
    const rows = (await summaries()).map(({ name, kind, key, rows }) => [
      html("a", { href: address("tables", { name }) }, name),
      kind,
      key.join(", "),
      rows?.toLocaleString("en"),
    ]);
    fill(content, rows.length > 0 ? table(["Table", "Kind", "Key", "Rows"], rows) : hint("There are no tables."));
  });
  return [html("div", { className: "bar" }, html("h1", {}, "Tables")), problem, content];
}

/** @returns {Promise<Summary[]>} */
const summaries = () => get("overview/tables");

class Browser {
  #condition = html("input", { className: "wide", placeholder: "a condition in SQL" });
  #notice = new Notice();
  #content = html("div");
  #limit = PAGE_ROWS;
  /** @type {Row[]} */
  #rows = [];

  /** @param {Summary} summary */
  constructor(summary) {
    this.summary = summary;
    this.name = identifier(summary.name);
    this.isWritable = summary.rows !== null;
    const reload = () => this.#notice.attempt(() => this.#load());
    const bar = form(
      reload,
      html("h1", {}, summary.name, " ", html("span", { className: "badge" }, summary.kind)),
      field("Where", this.#condition),
      html("button", {}, "Show"),
      this.isWritable && button("Add a row", () => this.#show({})),
    );
    this.elements = [bar, this.#notice.element, this.#content];
    reload();
  }

  async #load() {
    const condition = this.#condition.value.trim();
    const order = this.summary.key.map(identifier).join(", ");
    const clauses = [condition && `WHERE ${condition}`, order && `ORDER BY ${order}`, `LIMIT ${this.#limit + 1}`];
    this.#rows = (await runSql(`SELECT * FROM ${this.name}\n${clauses.join("\n")}`)).rows ?? [];
    this.#show();
  }

  /** @param {Row} [edited] one of the rows, or a new one */
  #show(edited) {
    const rows = this.#rows.slice(0, this.#limit);
    const declared = this.summary.columns.map(([name]) => name);
    const columns = [...new Set([...this.summary.key, ...declared, ...columnsOf(rows)])];
    const line = (/** @type {Row} */ row) =>
      row === edited ? this.#editor(row, columns) : [...columns.map((name) => cell(row[name])), this.#commands(row)];
    const lines = (edited && !rows.includes(edited) ? [edited, ...rows] : rows).map(line);
    const more = () => {
      this.#limit += PAGE_ROWS;
      this.#notice.attempt(() => this.#load());
    };
    const isCut = this.#rows.length > rows.length;
    const count = isCut ? `The first ${counted(rows.length, "row")}. ` : `${counted(rows.length, "row")}.`;
    this.#content.replaceChildren(
      table([...columns, ""], lines),
      hint(count, isCut && (this.#limit < MOST_ROWS ? button("More", more) : "Narrow them with a condition.")),
    );
    this.#content.querySelector("input")?.focus();
  }

  /** @param {Row} row */
  #commands(row) {
    if (!this.isWritable) return null;
    const key = this.summary.key.map((name) => shown(row[name])).join(", ");
    const remove = () =>
      confirm(`Delete the row ${key}?`) && this.#change(async () => `DELETE FROM ${this.name} ${this.#where(row)}`);
    const edit = () => this.#show(row);
    return html("span", { className: "commands" }, button("Edit", edit), button("Delete", remove, "bad"));
  }

  /**
   * @param {Row} row
   * @param {string[]} columns
   */
  #editor(row, columns) {
    const isNew = !this.#rows.includes(row);
    const editable = columns.filter((name) => isNew || !this.summary.key.includes(name));
    const input = (/** @type {string} */ name) =>
      html("input", { value: shown(row[name] ?? undefined), ariaLabel: name });
    const inputs = new Map(editable.map((name) => [name, input(name)]));
    // An input drops line breaks, so what counts as changed is what differs from its first value.
    const before = new Map([...inputs].map(([name, { value }]) => [name, value]));
    const save = () => {
      const changed = [...inputs].filter(([name, { value }]) => value !== before.get(name));
      const values = Object.fromEntries(
        changed.map(([name, { value }]) => [name, entered(value, this.#isText(row, name))]),
      );
      if (changed.length === 0) return this.#show();
      this.#change(async () => (isNew ? this.#insertion(values) : this.#update(row, values)));
    };
    for (const element of inputs.values()) {
      element.onkeydown = ({ key }) => (key === "Enter" ? save() : key === "Escape" ? this.#show() : undefined);
    }
    const cancel = () => this.#show();
    const commands = html("span", { className: "commands" }, button("Save", save, "main"), button("Cancel", cancel));
    return [...columns.map((name) => inputs.get(name) ?? cell(row[name])), commands];
  }

  /**
   * By the value that is being replaced, the declared type, or else the other rows.
   * @param {Row} row
   * @param {string} name
   */
  #isText(row, name) {
    const type = this.summary.columns.find(([declared]) => declared === name)?.[1];
    const like = row[name] ?? (type ? undefined : this.#rows.find((other) => other[name] != null)?.[name]);
    return like == null ? /string/i.test(type ?? "") : typeof like === "string";
  }

  /** @param {Row} row */
  #where(row) {
    return `WHERE ${this.summary.key.map((name) => `${identifier(name)} = ${literal(row[name])}`).join(" AND ")}`;
  }

  /** @param {Row} values */
  async #insertion(values) {
    const { rows } = await runSql(`SELECT * FROM ${this.name} ${this.#where(values)}`);
    if (rows?.length) throw new Error("A row has that key already. Edit it, or choose another key.");
    const [names, literals] = [Object.keys(values).map(identifier), Object.values(values).map(literal)];
    return `INSERT INTO ${this.name} (${names.join(", ")}) VALUES (${literals.join(", ")})`;
  }

  /**
   * @param {Row} row
   * @param {Row} values
   */
  #update(row, values) {
    const assignments = Object.entries(values).map(([name, value]) => `${identifier(name)} = ${literal(value)}`);
    return `UPDATE ${this.name} SET ${assignments.join(", ")} ${this.#where(row)}`;
  }

  /** @param {() => Promise<string>} statement */
  #change(statement) {
    this.#notice.attempt(async () => {
      const { changed } = await runSql(await statement());
      await this.#load();
      return `${counted(changed ?? 0, "row")} changed.`;
    });
  }
}

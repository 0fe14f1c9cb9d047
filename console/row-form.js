// The dialog in which a row is added or edited. It stays open, with what was typed, until the change has been made.

import { call } from "./api.js";
import { CellInput } from "./cell-input.js";
import { Notice, button, hint, html } from "./dom.js";
import { objectOf } from "./json-text.js";
import { openDialog } from "./viewer.js";

/**
 * @typedef {import("./cell-input.js").Column} Column
 * @typedef {import("./json-text.js").Cells} Cells
 */

/**
 * @param {string} table
 * @param {"POST" | "PATCH" | "DELETE"} method
 * @param {Iterable<[string, string]>} cells
 * @returns {Promise<boolean>} whether a row changed
 */
export async function changeRow(table, method, cells) {
  const reply = await call(method, `tables/${encodeURIComponent(table)}/rows`, new Blob([objectOf(cells)]));
  return JSON.parse(reply).changed > 0;
}

export class RowForm {
  /** @type {CellInput[]} */
  #inputs = [];
  #fields = html("div", { className: "cell-inputs" });
  #notice = new Notice();
  #save = html("button", { className: "main" }, "Save");
  #newName = html("input", { ariaLabel: "New column", placeholder: "name of a new column" });
  #dialog;

  /**
   * @param {string} table
   * @param {Column[]} columns
   * @param {Cells | undefined} row nothing for a new one
   * @param {() => void} onSaved
   */
  constructor(table, columns, row, onSaved) {
    this.table = table;
    this.row = row;
    this.onSaved = onSaved;
    columns.forEach((column) => this.#addInput(column));
    const takesAnyColumn = columns.every(({ type }) => type === undefined);
    const adder = html(
      "div",
      { className: "bar" },
      this.#newName,
      button("Add a column", () => this.#addColumn()),
    );
    const empty = row
      ? "An emptied cell becomes null, unless it is text."
      : "An empty cell gets its column's default, or null.";
    const hasTimes = columns.some(({ type }) => type === "datetime");
    const help = hint(empty, hasTimes && " A time without an offset is in the server's zone.");
    const cancel = button("Cancel", () => this.#dialog.close());
    const commands = html("div", { className: "bar dialog-commands" }, cancel, this.#save);
    const body = html("div", { className: "dialog-body" }, this.#fields, takesAnyColumn && adder, help);
    const form = html("form", {}, body, this.#notice.element, commands);
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#submit();
    };
    form.onkeydown = (event) => {
      const isOnName = event.target === this.#newName;
      if (event.key !== "Enter" || !(isOnName || event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (isOnName) this.#addColumn();
      else this.#submit();
    };
    this.#save.title = "Ctrl+Enter";
    this.#dialog = openDialog(row ? `Edit a row of ${table}` : `Add a row to ${table}`, form);
    this.#inputs.find(({ column }) => !row || !column.isKey)?.focus();
  }

  /** @param {Column} column */
  #addInput(column) {
    const input = new CellInput(column, this.row?.get(column.name));
    if (this.row && column.isKey) input.lock();
    this.#inputs.push(input);
    this.#fields.append(input.element);
    return input;
  }

  #addColumn() {
    const name = this.#newName.value.trim();
    if (name === "") return this.#newName.focus();
    this.#newName.value = "";
    (this.#inputs.find(({ column }) => column.name === name) ?? this.#addInput({ name, isKey: false })).focus();
  }

  /** Only what was changed is sent, so the other columns keep what a rule has written meanwhile. */
  async #submit() {
    const { row } = this;
    if (this.#save.disabled) return;
    if (row && !this.#inputs.some((input) => input.isChanged)) return this.#dialog.close();
    /** @type {Cells} */
    const cells = new Map();
    const wrong = [];
    for (const input of this.#inputs.filter((input) => input.isChanged || input.column.isKey)) {
      const { name, isKey } = input.column;
      const json = row && isKey ? row.get(name) : input.read();
      if (json === undefined) wrong.push(input);
      else cells.set(name, json);
    }
    if (wrong.length > 0) {
      this.#notice.say(`Nothing was saved. To correct: ${wrong.map(({ column }) => column.name).join(", ")}.`, "bad");
      return wrong[0]?.focus();
    }
    this.#save.disabled = true;
    await this.#notice.attempt(async () => {
      if (!(await changeRow(this.table, row ? "PATCH" : "POST", cells))) {
        throw new Error("No row was changed. It has been deleted meanwhile, or the stored row has a higher version.");
      }
      this.#dialog.close();
      this.onSaved();
    });
    this.#save.disabled = false;
  }
}

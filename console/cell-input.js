// The control in which one column of a row is typed.

import { UNDECLARED_TYPES, choicesOf, encode, exampleOf, isNested, isText, undeclaredTypeOf } from "./column-types.js";
import { choice, html } from "./dom.js";
import { textOf } from "./json-text.js";

const LINE_END = /\r\n|\r|\n/g;
const MAX_LINES = 8;

/**
 * @typedef {object} Column
 * @property {string} name
 * @property {string} [type] as declared
 * @property {string} [example] the JSON that some row has in it
 * @property {boolean} isKey
 */

/** A labelled control for one column, which knows its type and whether it was changed. */
export class CellInput {
  #problem = html("span", { className: "problem", role: "alert" });
  #isNull = html("input", { type: "checkbox" });
  #nullLabel = html("label", { className: "null" }, this.#isNull, "null");
  #kind = choice([...UNDECLARED_TYPES.keys()]);
  /** Whether the kind follows what is typed, since neither a row nor the user has settled it. */
  #guessesKind;
  #control;
  #initial;

  /**
   * @param {Column} column
   * @param {string | undefined} stored the JSON that the row has now
   */
  constructor(column, stored) {
    this.column = column;
    const value = stored === "null" ? undefined : stored;
    this.storedText = value === undefined ? "" : column.type === "json" ? value : textOf(value);
    const like = value ?? column.example;
    this.#guessesKind = like === undefined;
    this.#kind.value = undeclaredTypeOf(like ?? "");
    this.#kind.ariaLabel = `Type of ${column.name}`;
    this.#kind.onchange = () => {
      this.#guessesKind = false;
      this.#refresh();
    };
    this.#control = controlFor(column, this.storedText);
    this.#control.oninput = () => this.#takeTyping();
    this.#isNull.checked = value === undefined;
    this.#isNull.ariaLabel = `${column.name} is null`;
    this.#isNull.onchange = () => {
      if (this.#isNull.checked) this.#control.value = "";
      this.#refresh();
    };
    this.#initial = this.#state();
    const name = html("span", { className: "name" }, column.name);
    const key = column.isKey && html("span", { className: "badge" }, "key");
    const type = column.type ? html("span", { className: "type", title: column.type }, column.type) : this.#kind;
    const caption = html("div", { className: "caption" }, name, key, type, this.#nullLabel);
    this.element = html("div", { className: "cell-input" }, caption, this.#control, this.#problem);
    this.#refresh();
  }

  get isChanged() {
    return this.#state() !== this.#initial;
  }

  /** For the key of a row that exists. */
  lock() {
    this.#control.disabled = this.#kind.disabled = true;
  }

  focus() {
    this.#control.focus();
  }

  /** @returns {string | undefined} the JSON to store, or nothing after it has shown what is wrong */
  read() {
    try {
      const json = isText(this.#type()) && this.#isNull.checked ? "null" : encode(this.#typed(), this.#type());
      if (this.column.isKey && json === "null") throw new Error("Every row needs its key.");
      return json;
    } catch (error) {
      this.#problem.textContent = error instanceof Error ? error.message : String(error);
      this.#control.ariaInvalid = "true";
      return undefined;
    }
  }

  #type() {
    return this.column.type ?? UNDECLARED_TYPES.get(this.#kind.value) ?? "string";
  }

  #state() {
    const isEmpty = this.#control.value === "" && (this.#isNull.checked || !isText(this.#type()));
    return isEmpty ? "" : `${this.#type()} ${this.#control.value}`;
  }

  /** A text area turns every line end into LF, so the stored text's own are put back. */
  #typed() {
    const ends = this.storedText.match(LINE_END) ?? [];
    let line = 0;
    return this.#control.value.replace(LINE_END, () => ends[line++] ?? ends[0] ?? "\n");
  }

  #takeTyping() {
    const { value } = this.#control;
    // Emptied text is null again only if it was null before.
    this.#isNull.checked = value === "" && this.#initial === "";
    if (this.#guessesKind) this.#kind.value = undeclaredTypeOf(value);
    this.#refresh();
  }

  #refresh() {
    const control = this.#control;
    const holdsText = isText(this.#type());
    this.#problem.textContent = "";
    control.ariaInvalid = null;
    control.classList.toggle("typed", !holdsText);
    this.#nullLabel.hidden = !holdsText || this.column.isKey;
    if (control instanceof HTMLSelectElement) return;
    const example = exampleOf(this.#type());
    control.placeholder = example ? `like ${example}` : holdsText && !this.#isNull.checked ? "empty text" : "";
    if (control instanceof HTMLTextAreaElement) {
      const lines = control.value.split("\n").length + Math.floor(control.value.length / 80);
      control.rows = Math.min(MAX_LINES, lines);
    }
  }
}

/**
 * @param {Column} column
 * @param {string} value
 */
function controlFor({ name, type }, value) {
  const choices = choicesOf(type ?? "");
  if (choices) return Object.assign(choice([...new Set(["", ...choices, value])]), { value, ariaLabel: name });
  const mayHaveLines = type === undefined || isText(type) || isNested(type) || /[\r\n]/.test(value);
  const properties = { value, ariaLabel: name, spellcheck: false, autocapitalize: "off" };
  return mayHaveLines ? html("textarea", properties) : html("input", properties);
}

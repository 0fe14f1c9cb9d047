// A text area for SQL, with colours, completion and the place of an error.
//
// The text area is transparent and lies over a coloured copy of its text, so typing, undo and a screen reader all
// work as they do in any other.

import { Vocabulary } from "./completion.js";
import { fill, html, prose } from "./dom.js";
import { highlighted } from "./sql-text.js";

const EXAMPLE = "SELECT * FROM readings WHERE temperature > 30";
const LIST_WIDTH = 360;

export class SqlInput {
  control = html("textarea", { spellcheck: false, ariaLabel: "SQL", placeholder: EXAMPLE, autocapitalize: "off" });
  #copy = html("pre", { ariaHidden: "true" });
  #list = html("ul", { id: "completions", role: "listbox", ariaLabel: "Completions", hidden: true });
  #message = html("div", { className: "fault", role: "alert" });
  element = html(
    "div",
    {},
    html("div", { className: "sql-input" }, this.#copy, this.control, this.#list),
    this.#message,
  );
  vocabulary;
  /** @type {import("./completion.js").Completion[]} */
  #completions = [];
  /** Where the word begins that a completion replaces. */
  #wordStart = 0;
  #selected = 0;

  /**
   * @param {string} value
   * @param {AbortSignal} leaving
   * @param {() => unknown} run called on Ctrl+Enter
   */
  constructor(value, leaving, run) {
    this.vocabulary = new Vocabulary(leaving);
    this.control.value = value;
    this.control.ariaAutoComplete = "list";
    this.control.setAttribute("aria-controls", this.#list.id);
    this.control.oninput = (event) => {
      this.clearFault();
      if (event instanceof InputEvent && event.data?.length === 1) this.#offer(false);
      else this.#close();
    };
    this.control.onkeydown = (event) => {
      if (!event.isComposing && this.#handle(event, run)) event.preventDefault();
    };
    this.control.onblur = this.control.onpointerdown = () => this.#close();
    this.#list.tabIndex = -1;
    this.#list.onmousedown = (event) => event.preventDefault();
    this.clearFault();
  }

  get value() {
    return this.control.value;
  }

  clearFault() {
    this.#paint();
    this.control.ariaInvalid = null;
    fill(this.#message);
  }

  /** @param {import("./rule-check.js").Fault} fault */
  showFault({ message, span, word }) {
    const sql = this.value;
    const bytes = new TextEncoder().encode(sql);
    const indexOf = (/** @type {number} */ offset) => new TextDecoder().decode(bytes.subarray(0, offset)).length;
    const found = span ? indexOf(span[0]) : word ? sql.indexOf(word) : -1;
    // What is missing at the end is marked on the last word.
    const start = Math.min(found, sql.trimEnd().length - 1);
    const end = Math.max(start + 1, span ? indexOf(span[1]) : start + (word?.length ?? 0));
    this.#paint(found < 0 ? undefined : { start, end });
    this.control.ariaInvalid = "true";
    fill(this.#message, found >= 0 && `Line ${sql.slice(0, start).split("\n").length}: `, ...prose(message));
  }

  /** @param {{start: number, end: number}} [fault] */
  #paint(fault) {
    // Without the last line break, an empty last line would have no height.
    this.#copy.replaceChildren(...highlighted(this.value, fault), "\n");
  }

  /**
   * @param {KeyboardEvent} event
   * @param {() => unknown} run
   * @returns {boolean} whether the key is taken. Tab is, only while the list is open
   */
  #handle({ key, ctrlKey, metaKey, shiftKey }, run) {
    if (key === "Enter" && (ctrlKey || metaKey)) {
      this.#close();
      run();
    } else if (key === " " && ctrlKey) this.#offer(true);
    else if (this.#list.hidden) return false;
    else if (key === "ArrowDown") this.#select(this.#selected + 1);
    else if (key === "ArrowUp") this.#select(this.#selected - 1);
    else if ((key === "Enter" || key === "Tab") && !shiftKey) this.#accept(this.#selected);
    else if (key === "Escape") this.#close();
    else {
      if (["ArrowLeft", "ArrowRight", "Home", "End"].includes(key)) this.#close();
      return false;
    }
    return true;
  }

  /** @param {boolean} isAskedFor */
  #offer(isAskedFor) {
    const { start, completions } = this.vocabulary.completionsAt(this.value, this.control.selectionStart, isAskedFor);
    if (completions.length === 0) return this.#close();
    this.#wordStart = start;
    this.#completions = completions;
    const options = completions.map(({ name, detail, doc }, index) => {
      const properties = { id: `completion-${index}`, role: "option", onclick: () => this.#accept(index) };
      return html(
        "li",
        properties,
        html("code", {}, name),
        html("span", {}, detail),
        doc && html("small", {}, ...prose(doc)),
      );
    });
    this.#list.replaceChildren(...options);
    this.#list.hidden = false;
    this.#placeList();
    this.#select(0);
  }

  /** Puts the list under the start of the word, which is measured in a copy of the text up to there. */
  #placeList() {
    const marker = html("span", {}, this.value[this.#wordStart] ?? " ");
    this.#copy.replaceChildren(
      this.value.slice(0, this.#wordStart),
      marker,
      this.value.slice(this.#wordStart + 1),
      "\n",
    );
    this.#list.style.left = `${Math.max(0, Math.min(marker.offsetLeft, this.#copy.clientWidth - LIST_WIDTH))}px`;
    this.#list.style.top = `${marker.offsetTop + marker.offsetHeight + 4}px`;
    this.#paint();
  }

  /** @param {number} index */
  #select(index) {
    this.#selected = (index + this.#completions.length) % this.#completions.length;
    [...this.#list.children].forEach((option, position) => (option.ariaSelected = String(position === this.#selected)));
    this.#list.children[this.#selected]?.scrollIntoView({ block: "nearest" });
    this.control.setAttribute("aria-activedescendant", `completion-${this.#selected}`);
  }

  /** @param {number} index */
  #accept(index) {
    this.control.selectionStart = this.#wordStart;
    // Unlike a new value, this can be undone.
    document.execCommand("insertText", false, this.#completions[index]?.text);
    this.#close();
  }

  #close() {
    this.#list.hidden = true;
    this.control.removeAttribute("aria-activedescendant");
  }
}

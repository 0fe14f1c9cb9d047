// Pages through a long list.

import { button, html } from "./dom.js";
import { counted } from "./values.js";

export const PAGE_ROWS = 100;

/** Says which part of a list is shown, with buttons that move on. They stay in place while the list changes. */
export class Pager {
  offset = 0;
  #size = PAGE_ROWS;
  #total = 0;
  #label = html("span");
  #first = button("First", () => this.#move(0));
  #previous = button("Previous", () => this.#move(Math.max(0, this.offset - this.#size)));
  #next = button("Next", () => this.#move(this.offset + this.#size));
  #last = button("Last", () => this.#move(lastOffset(this.#total, this.#size)));
  #buttons = html("span", { className: "commands", hidden: true }, this.#first, this.#previous, this.#next, this.#last);
  element = html("div", { className: "pager" }, this.#label, this.#buttons);

  /**
   * @param {string} noun what an item is called
   * @param {() => void} onMove
   */
  constructor(noun, onMove) {
    this.noun = noun;
    this.onMove = onMove;
  }

  /**
   * @param {number} total
   * @param {number} size of a page
   */
  show(total, size = PAGE_ROWS) {
    this.#total = total;
    this.#size = size;
    if (this.offset >= total) this.offset = lastOffset(total, size);
    const end = Math.min(this.offset + size, total);
    const isWhole = this.offset === 0 && end === total;
    const range = isWhole ? "" : `${(this.offset + 1).toLocaleString("en")}–${end.toLocaleString("en")} of `;
    this.#label.textContent = `${range}${counted(total, this.noun)}.`;
    this.#buttons.hidden = isWhole;
    this.element.classList.toggle("whole", isWhole);
    this.#first.disabled = this.#previous.disabled = this.offset === 0;
    this.#next.disabled = this.#last.disabled = end === total;
  }

  /**
   * The present page of a list that is all here.
   * @template Item
   * @param {Item[]} items
   */
  slice(items, size = PAGE_ROWS) {
    this.show(items.length, size);
    return items.slice(this.offset, this.offset + size);
  }

  /** @param {number} offset */
  #move(offset) {
    this.offset = offset;
    this.onMove();
  }
}

/**
 * Where the last page starts.
 * @param {number} total
 * @param {number} size
 */
export const lastOffset = (total, size) => Math.max(0, Math.ceil(total / size) - 1) * size;

// Builds elements. Strings become text nodes and never markup, so users' text stays text.

/** @typedef {Node | string | null | undefined | false} Child */

/** @param {Child[]} children */
const present = (children) => children.filter((child) => typeof child === "string" || child instanceof Node);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {Child[]} children
 */
export function html(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...present(children));
  return /** @type {HTMLElementTagNameMap[Tag]} */ (element);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...present(children));
  return element;
}

/**
 * Replaces the contents only where they differ, so that a refresh keeps the selection, the focus
 * and a click that is under way.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const wanted = present(children).map((child) => (typeof child === "string" ? new Text(child) : child));
  wanted.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (isContainer(old) && old.cloneNode().isEqualNode(child.cloneNode())) fill(old, ...child.childNodes);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * Controls are replaced whole, since their handlers cannot be compared.
 * @param {Node} node
 * @returns {node is Element}
 */
const isContainer = (node) => node instanceof Element && !node.matches("button, input, select, textarea, form");

/**
 * @param {string} label
 * @param {() => unknown} onclick
 */
export const button = (label, onclick, className = "") => html("button", { type: "button", onclick, className }, label);

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export const field = (label, control) => html("label", {}, html("span", {}, label), control);

/** @param {string[]} choices */
export const choice = (choices) => html("select", {}, ...choices.map((value) => html("option", { value }, value)));

/**
 * @param {() => unknown} submit
 * @param {Child[]} children
 */
export function form(submit, ...children) {
  const element = html("form", { className: "bar" }, ...children);
  element.onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return element;
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export const panel = (title, ...children) => html("section", {}, html("h2", {}, title), ...children);

/**
 * The server's wording, in which names stand between backticks.
 * @param {string} text
 */
export const prose = (text) =>
  text.split(/`([^`]*)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part));

/** @param {Child[]} children */
export const hint = (...children) => html("p", { className: "hint" }, ...children);

/**
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
export function table(headings, rows) {
  const head = html("tr", {}, ...headings.map((heading) => html("th", {}, heading)));
  const body = rows.map((row) => html("tr", {}, ...row.map((cell) => html("td", {}, cell))));
  return html("div", { className: "scroll" }, html("table", {}, html("thead", {}, head), html("tbody", {}, ...body)));
}

/**
 * The address of a page of the console.
 * @param {string} page
 * @param {Record<string, string>} parameters
 */
export const address = (page, parameters) => `#/${page}?${new URLSearchParams(parameters)}`;

/** A place for the outcome of the latest action. */
export class Notice {
  element = html("pre", { className: "notice", role: "status" });

  /**
   * @param {string} text
   * @param {"good" | "warning" | "bad"} tone
   */
  say(text, tone = "good") {
    this.element.className = `notice ${tone}`;
    fill(this.element, text || null);
  }

  /**
   * Shows what `action` returns, or why it failed.
   * @param {() => Promise<string | void>} action
   */
  async attempt(action) {
    try {
      this.say((await action()) ?? "");
    } catch (error) {
      if (error instanceof DOMException && error.name === "AbortError") return;
      this.say(error instanceof Error ? error.message : String(error), "bad");
    }
  }
}

const REFRESH_MS = 1000;

/**
 * Calls `refresh` now and then each second, while the page is in view.
 * @param {AbortSignal} leaving
 * @param {() => Promise<void>} refresh
 * @returns {HTMLElement} where a failure is shown
 */
export function keepFresh(leaving, refresh) {
  const notice = new Notice();
  const turn = async () => {
    if (leaving.aborted) return;
    if (!document.hidden) await notice.attempt(refresh);
    setTimeout(turn, REFRESH_MS);
  };
  turn();
  return notice.element;
}

// Builds elements. Strings become text nodes and never markup, so users' text stays text.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {"good" | "warning" | "bad" | ""} Tone */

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
    else if (old.isEqualNode(child)) takeHandlers(old, child);
    else if (isContainer(old) && old.cloneNode().isEqualNode(child.cloneNode())) fill(old, ...child.childNodes);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * Buttons that look alike may act on different things, so those that stay take on what the new ones would do.
 * @param {Node} old
 * @param {Node} fresh
 */
function takeHandlers(old, fresh) {
  const buttons = buttonsIn(fresh);
  buttonsIn(old).forEach((button, index) => (button.onclick = buttons[index]?.onclick ?? null));
}

/** @param {Node} node */
const buttonsIn = (node) =>
  node instanceof HTMLButtonElement ? [node] : node instanceof Element ? [...node.querySelectorAll("button")] : [];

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
 * A choice whose labels differ from its values. The first is chosen unless `chosen` is one of them.
 * @param {Iterable<[string, string]>} labels by value
 * @param {string | null} [chosen]
 */
export function labelledChoice(labels, chosen) {
  const options = [...labels].map(([value, label]) => html("option", { value, selected: value === chosen }, label));
  return html("select", {}, ...options);
}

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
 * A form control under its label, with a line that says what it is for.
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [help]
 */
export const stacked = (label, control, help) =>
  html("label", { className: "stacked" }, html("span", {}, label), control, help && html("small", {}, ...prose(help)));

/**
 * @param {string} label
 * @param {string} href
 */
export const link = (label, href, className = "") => html("a", { href, className }, label);

/** @param {Child[]} children */
export const bar = (...children) => html("div", { className: "bar" }, ...children);

/**
 * @param {Tone} tone
 * @param {Child[]} children
 */
export const callout = (tone, ...children) => html("div", { className: `notice ${tone}` }, ...children);

/**
 * What is true only while the server answers. Otherwise the style sheet puts "unknown" in its place.
 * @param {Child} child
 */
export const live = (child) => html("span", { className: "live" }, html("span", {}, child));

/**
 * The address of a page of the console.
 * @param {string} page
 * @param {Record<string, string>} parameters
 */
export const address = (page, parameters) => `#/${page}?${new URLSearchParams(parameters)}`;

/**
 * Asks before something that cannot be undone. The focus starts on Cancel.
 * @param {string} title
 * @param {Child[]} body
 * @param {string} confirmLabel
 * @returns {Promise<boolean>}
 */
export function ask(title, body, confirmLabel) {
  const cancel = button("Cancel", () => dialog.close());
  const confirm = button(confirmLabel, () => dialog.close("yes"), "main bad");
  const commands = html("div", { className: "commands" }, cancel, confirm);
  const dialog = html("dialog", { ariaLabel: title }, html("h2", {}, title), html("div", {}, ...body), commands);
  document.body.append(dialog);
  dialog.showModal();
  cancel.focus();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

const FLASH_MS = 5000;

/** @param {() => string} text */
export function copyButton(text, label = "Copy") {
  /** @param {Event} click */
  const copy = (click) => {
    const element = /** @type {HTMLElement} */ (click.currentTarget);
    // A gateway is mostly reached over plain HTTP, where a page has no `navigator.clipboard`.
    const supply = (/** @type {ClipboardEvent} */ event) => {
      event.clipboardData?.setData("text/plain", text());
      event.preventDefault();
    };
    document.addEventListener("copy", supply);
    element.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
    document.removeEventListener("copy", supply);
    setTimeout(() => (element.textContent = label), FLASH_MS);
  };
  return html("button", { type: "button", onclick: copy }, label);
}

/**
 * Has the browser save `content` as a file.
 * @param {string} name
 * @param {Blob} content
 */
export function download(name, content) {
  const href = URL.createObjectURL(content);
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), FLASH_MS);
}

/** A place for the outcome of the latest action. */
export class Notice {
  element = html("pre", { className: "notice", role: "status" });
  #expiry = 0;

  /**
   * @param {string} text
   * @param {Tone} tone
   */
  say(text, tone = "good") {
    clearTimeout(this.#expiry);
    // Several lines may be a line of SQL with a mark under it, which needs a font of fixed width.
    this.element.className = `notice ${tone} ${text.includes("\n") ? "aligned" : ""}`;
    fill(this.element, text || null);
  }

  /**
   * Says what has just happened, and takes it away before it can become untrue.
   * @param {string} text
   */
  flash(text) {
    this.say(text);
    this.#expiry = setTimeout(() => this.say(""), FLASH_MS);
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
const REFRESH_TIMEOUT_MS = 8000;

/**
 * Calls `refresh` now and then after each pause, while the page is in view. While it fails, the page is outdated.
 * @param {AbortSignal} leaving
 * @param {(signal: AbortSignal) => Promise<void>} refresh
 * @returns {HTMLElement} where a failure is shown
 */
export function keepFresh(leaving, refresh, pauseMs = REFRESH_MS) {
  const notice = new Notice();
  const element = html("div", { className: "refresh" }, notice.element);
  const refreshInTime = () => {
    const signal = AbortSignal.any([leaving, AbortSignal.timeout(REFRESH_TIMEOUT_MS)]);
    const givenUp = new Promise((_resolve, reject) => {
      signal.onabort = () => reject(leaving.aborted ? leaving.reason : new Error("The server is slow to answer."));
    });
    return Promise.race([givenUp, refresh(signal)]).finally(() => (signal.onabort = null));
  };
  const turn = async () => {
    if (leaving.aborted) return;
    if (!document.hidden) await notice.attempt(refreshInTime);
    element.classList.toggle("outdated", notice.element.hasChildNodes());
    setTimeout(turn, pauseMs);
  };
  turn();
  return element;
}

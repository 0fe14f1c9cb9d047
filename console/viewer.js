// Shows text and bytes as they are: briefly in a list, and whole in a dialog.

import { button, copyButton, download, hint, html } from "./dom.js";
import { indented, isJson } from "./json-text.js";
import { counted } from "./values.js";

const EXCERPT_CHARACTERS = 160;
const EXCERPT_LINES = 4;
/** A browser takes seconds to lay out more. */
const MAX_VIEWED_CHARACTERS = 200_000;
const MAX_VIEWED_BYTES = 65_536;
const BYTES_PER_LINE = 16;
/** Control characters, and those that take no room or turn the text around. A line's end and a tab are left to show. */
const INVISIBLE = /([^\P{Cc}\t\n\r]|\r(?!\n)|[\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff])/u;

/**
 * The text, with the code of each character that cannot be seen.
 * @param {string} text
 */
export function visible(text) {
  const code = (/** @type {string} */ character) => character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0");
  const mark = (/** @type {string} */ character) => html("span", { className: "control" }, `U+${code(character)}`);
  return text.split(INVISIBLE, MAX_VIEWED_BYTES).map((part, index) => (index % 2 ? mark(part) : part));
}

/**
 * The start of a text, short enough for a list.
 * @param {string} text
 */
export function excerpt(text) {
  const start = text.slice(0, EXCERPT_CHARACTERS).split("\n", EXCERPT_LINES).join("\n");
  // A cut must not halve an emoji.
  return start === text ? text : start.replace(/[\ud800-\udbff]$/, "");
}

/** @param {Uint8Array} bytes */
export const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** @param {Uint8Array} bytes */
function hexDump(bytes) {
  const lines = [];
  for (let offset = 0; offset < bytes.length; offset += BYTES_PER_LINE) {
    const line = bytes.subarray(offset, offset + BYTES_PER_LINE);
    const ascii = String.fromCharCode(...line).replace(/[^ -~]/g, ".");
    lines.push(`${offset.toString(16).padStart(6, "0")}  ${hex(line).padEnd(3 * BYTES_PER_LINE)} ${ascii}`);
  }
  return lines.join("\n");
}

/**
 * Opens a dialog, which goes when it is closed or the page is left.
 * @param {string} title
 * @param {import("./dom.js").Child[]} children
 */
export function openDialog(title, ...children) {
  const dialog = html("dialog", { className: "sheet" }, html("h2", {}, title), ...children);
  const close = () => dialog.close();
  addEventListener("hashchange", close);
  dialog.onclose = () => {
    removeEventListener("hashchange", close);
    dialog.remove();
  };
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Opens a value or a payload whole, to be read, copied or saved.
 * @param {string} title
 * @param {string | Uint8Array<ArrayBuffer>} content
 */
export function openViewer(title, content) {
  const isText = typeof content === "string";
  const bytes = isText ? new TextEncoder().encode(content) : content;
  const body = html("pre", { className: "viewed", tabIndex: 0 });
  const note = hint();
  /** @type {Map<string, () => string>} */
  const forms = new Map();
  if (isText) forms.set("Text", () => content);
  if (isText && /^\s*[[{]/.test(content) && isJson(content)) forms.set("Indented", () => indented(content));
  forms.set("Hex", () => hex(bytes));
  let chosen = "";
  const choose = (/** @type {string} */ name) => {
    chosen = name;
    const isHex = name === "Hex";
    const text = isHex ? hexDump(bytes.subarray(0, MAX_VIEWED_BYTES)) : (forms.get(name)?.() ?? "");
    const isCut = isHex ? bytes.length > MAX_VIEWED_BYTES : text.length > MAX_VIEWED_CHARACTERS;
    body.classList.toggle("dump", isHex);
    body.replaceChildren(...(isHex ? [text] : visible(text.slice(0, MAX_VIEWED_CHARACTERS))));
    note.textContent = `${counted(bytes.length, "byte")}.${isCut ? " This is the start; Copy and Save take all." : ""}`;
    for (const tab of tabs) tab.ariaPressed = String(tab.textContent === name);
  };
  const tabs = [...forms.keys()].map((name) => button(name, () => choose(name)));
  const commands = html(
    "div",
    { className: "bar dialog-commands" },
    copyButton(() => forms.get(chosen)?.() ?? ""),
    button("Save", () => download(isText ? "value.txt" : "value.bin", new Blob([bytes]))),
    button("Close", () => dialog.close(), "main"),
  );
  choose(isText ? "Text" : "Hex");
  const dialog = openDialog(title, html("div", { className: "switch" }, ...tabs), body, note, commands);
}

// Messages with their payloads as they were sent.

import { button, html } from "./dom.js";
import { arrange, frame } from "./grid.js";
import { counted } from "./values.js";
import { excerpt, hex, openViewer, visible } from "./viewer.js";

/**
 * @typedef {import("./api.js").ServerEvent} ServerEvent
 *
 * @typedef {object} Message
 * @property {string} kind
 * @property {string} topic
 * @property {number} time
 * @property {string} [text] the payload, if it is UTF-8
 * @property {string} [base64] the payload, if it is not
 * @property {boolean} [retained]
 * @property {boolean} [deleted]
 */

const EXCERPT_BYTES = 48;
/** Bytes that happen to be valid UTF-8 are still no text if they hold these. */
const CONTROL = /[^\P{Cc}\t\n\r]/u;
const clock = new Intl.DateTimeFormat(undefined, {
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  fractionalSecondDigits: 3,
  hourCycle: "h23",
});

/** The messages of a watch, for a `Feed`. */
export class MessageList {
  #body = html("tbody");
  /** @type {WeakMap<ServerEvent, HTMLElement>} */
  #lines = new WeakMap();
  element = frame(html("tr", {}, ...["Time", "Topic", "Payload", ""].map((name) => html("th", {}, name))), this.#body);

  constructor() {
    this.element.classList.add("messages");
  }

  /** @param {ServerEvent[][]} results */
  show(results) {
    const lines = results.flat().map((event) => {
      const line = this.#lines.get(event) ?? lineOf(event);
      this.#lines.set(event, line);
      return line;
    });
    arrange(this.#body, lines);
  }
}

/**
 * @param {string} label
 * @param {string} title
 */
const badge = (label, title, tone = "") => html("span", { className: `badge ${tone}`, title }, label);

/** @param {ServerEvent} event */
function lineOf(event) {
  /** @type {Message} */
  const message = JSON.parse(event.text);
  const { kind, topic, time, retained, deleted } = message;
  const marks = [
    kind === "memory" && badge("memory", "A row that passed between rules"),
    retained && badge("retained", "The broker kept this from before the watch began", "warning"),
    deleted && badge("delete", "This row was deleted", "bad"),
  ];
  const open = () => openViewer(topic, contentOf(JSON.parse(event.text)));
  return html(
    "tr",
    {},
    html("td", { className: "when" }, retained ? "earlier" : clock.format(time)),
    html("td", { className: "topic" }, html("span", { className: "text" }, ...visible(topic)), ...marks),
    html("td", { className: "payload" }, ...payloadOf(message)),
    html("td", { className: "open" }, message.text !== "" && button("View", open, "link")),
  );
}

/** @param {string} base64 */
const decode = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

/** @param {Message} message */
const contentOf = ({ text, base64 = "" }) =>
  text === undefined ? decode(base64) : CONTROL.test(text) ? new TextEncoder().encode(text) : text;

/** @param {Message} message */
function payloadOf({ text, base64 = "" }) {
  if (text === "") {
    // A broker does not tell its subscribers whether a live message was sent as retained.
    const meaning = "Sent as retained, an empty payload deletes the topic's retained message";
    return [badge("empty", meaning, "bad"), html("span", { className: "absent" }, "a delete, if sent as retained")];
  }
  const encoded = new TextEncoder().encode(text);
  const size = text === undefined ? Math.floor((base64.replace(/=+$/, "").length * 3) / 4) : encoded.length;
  const rest = html("span", { className: "absent" }, `… ${counted(size, "byte")}`);
  if (text === undefined || CONTROL.test(text)) {
    const start =
      text === undefined ? decode(base64.slice(0, (EXCERPT_BYTES * 4) / 3)) : encoded.slice(0, EXCERPT_BYTES);
    const digits = html("span", { className: "value" }, hex(start));
    return [badge("hex", "These bytes are not text"), digits, size > EXCERPT_BYTES && rest];
  }
  const start = excerpt(text);
  return [html("span", { className: "value sent" }, ...visible(start)), start !== text && rest];
}

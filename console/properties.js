// A form for a set of properties, made from their descriptions.

import { fill, html, labelledChoice, prose, stacked } from "./dom.js";
import { isSameName } from "./rule-json.js";
import { parse, shown } from "./values.js";

/**
 * @typedef {import("./rule-json.js").Values} Values
 * @typedef {{name: string, type: string, doc: string, default?: string | null, secret?: boolean}} Field
 *   its type is text, flag, count, duration, object, list or any
 * @typedef {{name: string, source: Field[] | null, sink: Field[] | null, main: string[]}} Connector
 */

/** Properties whose text is apt to have several lines. */
const LONG_TEXT = /(template|body|raw|sql|query|points)$/i;

export class PropertyForm {
  element = html("div", { className: "properties" });
  /** @type {Property[]} */
  #properties;
  #more;

  /**
   * @param {Field[]} fields of two with one name, the first counts
   * @param {Values} values one that no field describes gets a field of its own
   * @param {string[]} leading the names that are in view even without a value
   */
  constructor(fields, values, leading) {
    const described = fields.filter((field) => field === fields.find(({ name }) => name === field.name));
    const given = Object.entries(values).map(([name, value]) => {
      const field = described.find((known) => isSameName(known.name, name)) ?? { type: "any", doc: "" };
      return new Property({ ...field, name }, value);
    });
    const unset = described.filter(({ name }) => !given.some((property) => isSameName(property.name, name)));
    this.#properties = [...given, ...unset.map((field) => new Property(field, undefined))];

    const first = leading.flatMap((name) => this.#properties.filter((property) => isSameName(property.name, name)));
    const inView = [...new Set([...first, ...given])];
    const others = this.#properties.filter((property) => !inView.includes(property));
    const grid = (/** @type {Property[]} */ properties) =>
      html("div", { className: "fields" }, ...properties.map((property) => property.element));
    this.#more = html(
      "details",
      {},
      html("summary", {}, `${inView.length > 0 ? "More settings" : "Settings"} (${others.length})`),
      grid(others),
    );
    fill(this.element, grid(inView), others.length > 0 && this.#more);
  }

  /** @returns {Values} */
  values() {
    const entries = this.#properties.map((property) => [property.name, property.value()]);
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  }

  clearFault() {
    this.#properties.forEach((property) => property.showFault(""));
  }

  /**
   * @param {unknown} name
   * @param {string} message
   * @returns {boolean} whether the form has that property
   */
  showFault(name, message) {
    const property = this.#properties.find((known) => isSameName(known.name, String(name)));
    property?.showFault(message);
    if (property && this.#more.contains(property.element)) this.#more.open = true;
    return property !== undefined;
  }
}

/** One property's control. A value that is not touched is given back exactly as it came. */
class Property {
  #message = html("div", { className: "fault" });
  #type;
  #original;
  #control;
  #untouched;

  /**
   * @param {Field} field
   * @param {unknown} value
   */
  constructor(field, value) {
    this.name = field.name;
    this.#type = field.type;
    this.#original = value;
    this.#control = controlFor(field, value == null ? "" : shown(value));
    this.#untouched = this.#control.value;
    const className = this.#control instanceof HTMLTextAreaElement ? "full" : "";
    this.element = html("div", { className }, stacked(field.name, this.#control, field.doc), this.#message);
  }

  value() {
    const text = this.#control.value;
    if (text === this.#untouched) return this.#original;
    return text === "" ? undefined : valueOf(text, this.#type);
  }

  /** @param {string} message */
  showFault(message) {
    this.#control.ariaInvalid = message ? "true" : null;
    fill(this.#message, ...(message ? prose(message) : []));
  }
}

/**
 * @param {Field} field
 * @param {string} value
 */
function controlFor({ name, type, default: usual, secret }, value) {
  if (type === "flag") {
    const labels = new Map([
      ["", usual ? `default (${usual})` : "default"],
      ["true", "true"],
      ["false", "false"],
    ]);
    return labelledChoice(labels.has(value) ? labels : labels.set(value, value), value);
  }
  const placeholder = usual ?? (type === "object" ? '{"name": "value"}' : "");
  const common = { value, placeholder, spellcheck: false, autocapitalize: "off" };
  if (LONG_TEXT.test(name) || value.includes("\n")) return html("textarea", { ...common, rows: 2 });
  const isMasked = secret && type === "text";
  return html("input", {
    ...common,
    type: isMasked ? "password" : "text",
    autocomplete: isMasked ? "new-password" : "off",
  });
}

/**
 * What does not fit its type is sent as text, for the server to say what is wrong with it.
 * @param {string} text
 * @param {string} type
 * @returns {unknown}
 */
function valueOf(text, type) {
  if (type === "text") return text;
  if (type === "list" && !text.trim().startsWith("[")) return text.split(",").map((item) => item.trim());
  try {
    return parse(text);
  } catch {
    return text;
  }
}

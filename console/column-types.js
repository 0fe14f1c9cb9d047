// What a person types for a column, as the JSON to store. Digits never pass through a JavaScript number.
// Types are spelled as the server describes them, such as `decimal(20, 4)` or `map(string, array(bigint))`.

import { cellsOf, isJson, itemsOf, objectOf, textOf } from "./json-text.js";

/** What a column without a declared type can be given, and the type that each is typed as. */
export const UNDECLARED_TYPES = new Map([
  ["text", "string"],
  ["number", "number"],
  ["boolean", "boolean"],
  ["JSON", "json"],
]);

const EXAMPLES = new Map([
  ["datetime", "2024-03-15 14:30"],
  ["array", "[…]"],
  ["map", '{"name": …}'],
  ["struct", '{"name": …}'],
  ["bytea", "AAE=, in base64"],
]);
const INTEGER_LIMITS = { min: -(2n ** 63n), max: 2n ** 64n - 1n };
const NUMBER = /^([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?(e[+-]?\d+)?$/i;

/** @param {string} type */
export const baseOf = (type) => type.replace(/\([^]*/, "");

/** @param {string} type */
const argumentsOf = (type) => type.slice(type.indexOf("(") + 1, -1);

/** @param {string} type */
export const exampleOf = (type) => EXAMPLES.get(baseOf(type));

/** @param {string} type */
export const isText = (type) => ["string", "fixed_string"].includes(baseOf(type));

/** @param {string} type */
export const isNested = (type) => ["array", "map", "struct", "json"].includes(baseOf(type));

/**
 * The values of a type that has only a few.
 * @param {string} type
 */
export function choicesOf(type) {
  if (type === "boolean") return ["true", "false"];
  if (baseOf(type) !== "enum") return undefined;
  return Array.from(argumentsOf(type).matchAll(/'([^]*?)' = -?\d+(?:, |$)/g), ([, name = ""]) => name);
}

/**
 * Which of `UNDECLARED_TYPES` a value is. Text that is no JSON, such as `007`, is text.
 * @param {string} json
 */
export function undeclaredTypeOf(json) {
  if (!isJson(json) || /^\s*("|null)/.test(json)) return "text";
  if (/^\s*[[{]/.test(json)) return "JSON";
  return /^\s*[tf]/.test(json) ? "boolean" : "number";
}

/**
 * Throws an error that says what to type instead. The server checks ranges, lengths and the calendar.
 * @param {string} typed
 * @param {string} type
 * @returns {string} JSON
 */
export function encode(typed, type) {
  if (isText(type) || (baseOf(type) === "enum" && typed !== "")) return JSON.stringify(typed);
  const text = typed.trim();
  if (text === "") return "null";
  if (isNested(type)) {
    if (!isJson(text)) throw new Error(`This is not JSON. Write it like ${exampleOf(type) ?? '{"name": "text"}'}.`);
    return nested(text, type);
  }
  if (/^(bigint|u?int\d+)$/.test(type)) return integer(text);
  switch (baseOf(type)) {
    case "float":
      return number(text);
    case "number":
      return exact(number(text));
    case "decimal":
      return JSON.stringify(withoutExponent(number(text)));
    case "datetime":
      return JSON.stringify(time(text));
    case "boolean":
      if (!/^(true|false)$/i.test(text)) throw new Error(`${text} is neither true nor false.`);
      return text.toLowerCase();
    case "bytea":
      if (text.length % 4 !== 0 || !/^[a-z\d+/]*={0,2}$/i.test(text)) throw new Error("Write bytes in base64.");
      return JSON.stringify(text);
    default:
      return JSON.stringify(text);
  }
}

/** @param {string} text */
function integer(text) {
  if (!/^[+-]?\d+$/.test(text)) throw new Error(`${text} is not a whole number.`);
  if (!fitsInteger(text)) throw new Error(`${text} has too many digits for a whole number.`);
  return BigInt(text).toString();
}

/** @param {string} digits */
const fitsInteger = (digits) => BigInt(digits) >= INTEGER_LIMITS.min && BigInt(digits) <= INTEGER_LIMITS.max;

/**
 * The same digits, as JSON spells a number.
 * @param {string} text
 */
function number(text) {
  const parts = NUMBER.exec(text);
  if (!parts) throw new Error(`${text} is not a number. Write it like 1234.5, with a point and no separators.`);
  if (!Number.isFinite(Number(text))) throw new Error(`${text} is too large a number.`);
  const [, sign, whole = "", fraction, exponent = ""] = parts;
  return `${sign === "-" ? "-" : ""}${BigInt(whole)}${fraction ? `.${fraction}` : ""}${exponent}`;
}

/**
 * The server writes a small decimal as `1e-7`, and reads only plain digits.
 * @param {string} json a number
 */
function withoutExponent(json) {
  const [, sign, whole = "", fraction = "", exponent] = NUMBER.exec(json) ?? [];
  if (!exponent) return json;
  const point = whole.length + Number(exponent.slice(1));
  if (Math.abs(point) > 100) throw new Error(`${json} does not fit a decimal.`);
  const digits = "0".repeat(Math.max(0, -point)) + (whole + fraction).padEnd(point, "0");
  return number(`${sign}${digits.slice(0, Math.max(0, point))}.${digits.slice(Math.max(0, point))}`);
}

/**
 * Refuses a number that would be stored with other digits, where no declared type asks for rounding.
 * @param {string} json a number
 */
function exact(json) {
  const digits = (/** @type {string} */ text) => text.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");
  const isKept = (/^-?\d+$/.test(json) && fitsInteger(json)) || digits(String(Number(json))) === digits(json);
  if (!isKept) throw new Error(`${json} has more digits than a number keeps. Store it as text.`);
  return json;
}

/**
 * As ISO 8601, since the server takes digits that are no date for milliseconds, and 03/04 for March.
 * @param {string} text
 */
function time(text) {
  if (/^\d{10}$/.test(text)) return new Date(Number(text) * 1000).toISOString();
  if (/^\d{13}$/.test(text)) return new Date(Number(text)).toISOString();
  const spelled = text
    .replace(/^(\d{4})(\d\d)(\d\d)T?(\d\d)(\d\d)(\d\d)(Z?)$/, "$1-$2-$3T$4:$5:$6$7")
    .replace(/^(\d{4})(\d\d)(\d\d)$/, "$1-$2-$3")
    .replace(/^(\d\d?)\.(\d\d?)\.(\d{4})\b/, "$3-$2-$1");
  const parts = /^(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[T ](\d\d?)(:\d\d)(:\d\d(?:\.\d+)?)? ?(Z|[+-]\d\d:\d\d)?)?$/i.exec(
    spelled,
  );
  if (!parts) throw new Error(`${text} is no date, or could be several. Write it like 2024-03-15 or 2024-03-15 14:30.`);
  const [, year, month = "", day = "", hour = "0", minute = ":00", second = ":00", zone = ""] = parts;
  const date = `${year}-${month.padStart(2, "0")}-${day.padStart(2, "0")}`;
  return `${date}T${hour.padStart(2, "0")}${minute}${second}${zone.toUpperCase()}`;
}

/**
 * Holds each value within `json` to its type.
 * @param {string} json
 * @param {string} type
 * @returns {string}
 */
function nested(json, type) {
  const base = baseOf(type);
  if (json === "null") return json;
  if (base === "json") {
    const withoutStrings = json.replace(/\\./g, "").replace(/"[^"]*"/g, "");
    withoutStrings.match(/-?\d[\d.e+-]*/gi)?.forEach((found) => exact(number(found)));
    return json;
  }
  if (!isNested(type)) return encode(textOf(json), type);
  if (!json.startsWith(base === "array" ? "[" : "{")) throw new Error(`Write ${type} like ${exampleOf(type)}.`);
  if (base === "array") return `[${itemsOf(json).map((item) => nested(item, argumentsOf(type)))}]`;
  const members = base === "struct" ? membersOf(type) : undefined;
  const member = (/** @type {[string, string]} */ [name, value]) => {
    const memberType = members ? members.get(name) : argumentsOf(type).replace("string, ", "");
    if (memberType === undefined) throw new Error(`${type} has no member ${name}.`);
    return /** @type {[string, string]} */ ([name, nested(value, memberType)]);
  };
  return objectOf(Array.from(cellsOf(json), member));
}

/**
 * The type of each member of a struct.
 * @param {string} type
 */
function membersOf(type) {
  const members = [""];
  let depth = 0;
  for (const [token] of argumentsOf(type).matchAll(/'[^']*'|[^]/g)) {
    depth += token === "(" ? 1 : token === ")" ? -1 : 0;
    if (token === "," && depth === 0) members.push("");
    else members[members.length - 1] += token;
  }
  const parts = members.map((member) => /^ ?([^]*?) (\w+(?:\([^]*\))?)$/.exec(member) ?? []);
  return new Map(parts.map(([, name, memberType]) => [name, memberType]));
}

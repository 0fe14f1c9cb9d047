// Values between JSON, the screen and SQL.

/** @typedef {Record<string, unknown>} Row */

/** Browsers that lack `rawJSON` round integers above 2^53. */
const rawJSON = /** @type {{rawJSON?: (text: string) => unknown}} */ (JSON).rawJSON;

/**
 * As `JSON.parse`, but 64-bit integers keep their digits.
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const keepDigits = (_key, value, context) => {
    const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return isRounded && rawJSON && context?.source ? rawJSON(context.source) : value;
  };
  return JSON.parse(text, keepDigits);
}

/** @param {unknown} value */
export const shown = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

/** @param {string} name */
export function identifier(name) {
  if (name.includes("`")) throw new Error(`SQL cannot name the column ${name}, since it holds a backtick.`);
  return `\`${name}\``;
}

/**
 * @param {unknown} value
 * @returns {string}
 */
export function literal(value) {
  if (typeof value === "string") return `'${value.replaceAll("\\", "\\\\").replaceAll("'", "''")}'`;
  const json = JSON.stringify(value ?? null);
  return /^[[{]/.test(json) ? `parse_json(${literal(json)})` : json;
}

const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} rate */
export const roundedRate = (rate) => (rate >= 10 ? Math.round(rate) : Math.round(rate * 10) / 10);

/** @param {number} rate */
export const perSecond = (rate) => `${brief.format(roundedRate(rate))}/s`;

/**
 * @param {number} count
 * @param {string} one
 */
export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

/**
 * On a clock of 24 hours, as the axes of plots are.
 * @param {number} milliseconds since 1970
 */
export function timeOf(milliseconds) {
  const time = new Date(milliseconds);
  const isToday = time.toDateString() === new Date().toDateString();
  return time.toLocaleString(undefined, {
    dateStyle: isToday ? undefined : "medium",
    timeStyle: "medium",
    hourCycle: "h23",
  });
}

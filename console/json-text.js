// Takes JSON apart as text. `JSON.parse` would round its numbers, and move members named by digits to the front.
// Nothing here recurses, so any depth will do. The text must be valid JSON.

/** @typedef {Map<string, string>} Cells a row: the JSON of each column, in order */

const MAX_INDENT = 40;

/**
 * @param {string} json
 * @param {number} start the position of a string's opening quote
 * @returns {number} the position of its closing quote
 */
function endOfString(json, start) {
  let at = start + 1;
  while (at < json.length && json[at] !== '"') at += json[at] === "\\" ? 2 : 1;
  return at;
}

/**
 * The JSON of each item of an array. Of an object, it gives names and values in turn.
 * @param {string} json
 */
export function itemsOf(json) {
  const items = [];
  let depth = 0;
  let start = 0;
  for (let at = 0; at < json.length; at++) {
    const character = json.charAt(at);
    if (character === '"') at = endOfString(json, at);
    else if (character === "[" || character === "{") {
      if (depth++ === 0) start = at + 1;
    } else if (character === "]" || character === "}" ? --depth === 0 : depth === 1 && ",:".includes(character)) {
      items.push(json.slice(start, at).trim());
      start = at + 1;
    }
  }
  return items.filter((item) => item !== "");
}

/**
 * @param {string} json an object
 * @returns {Cells}
 */
export function cellsOf(json) {
  const items = itemsOf(json);
  const cells = new Map();
  for (let at = 0; at < items.length; at += 2) cells.set(JSON.parse(items[at] ?? ""), items[at + 1]);
  return cells;
}

/** @param {Iterable<[string, string]>} cells */
export const objectOf = (cells) => `{${Array.from(cells, ([name, json]) => `${JSON.stringify(name)}:${json}`).join()}}`;

/**
 * What a person reads in a value: a string without its quotes, and the JSON of anything else.
 * @param {string} json
 * @returns {string}
 */
export const textOf = (json) => (json.startsWith('"') ? JSON.parse(json) : json);

/** @param {string} text */
export function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/**
 * With each member on a line of its own.
 * @param {string} json
 */
export function indented(json) {
  /** @type {string[]} */
  const parts = [];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  for (let at = 0; at < json.length; at++) {
    const character = json.charAt(at);
    if (character === '"') parts.push(json.slice(at, (at = endOfString(json, at)) + 1));
    else if ("[{".includes(character)) {
      depth++;
      parts.push(character, newLine());
    } else if ("]}".includes(character)) {
      depth--;
      const isEmpty = parts.at(-1)?.startsWith("\n");
      if (isEmpty) parts.pop();
      parts.push(isEmpty ? "" : newLine(), character);
    } else if (character === ",") parts.push(",", newLine());
    else if (character === ":") parts.push(": ");
    else if (character.trim() !== "") parts.push(character);
  }
  return parts.join("");
}

// Rows as CSV, in the form of a table's export.

import { textOf } from "./json-text.js";

/** A spreadsheet that expects another delimiter starts a cell after `;`, a tab or a line end, even within quotes. */
const CELL_START = /(?<=[;\t\n\r])/;
const FORMULA = /^[\s'"]*[=+\-@＝＋－＠]/;

/**
 * Text is always quoted, and gets an apostrophe wherever a spreadsheet could take it for a formula.
 * @param {string} text
 */
function quoted(text) {
  const guarded = text.split(CELL_START).map((piece) => (FORMULA.test(piece) ? `'${piece}` : piece));
  return `"${guarded.join("").replaceAll('"', '""')}"`;
}

/** @param {string} json */
function csvCell(json = "null") {
  if (json === "null") return "";
  return /^["[{]/.test(json) ? quoted(textOf(json)) : json;
}

/**
 * @param {import("./json-text.js").Cells[]} rows
 * @param {string[]} columns
 */
export function csvOf(rows, columns) {
  const lines = [columns.map(quoted), ...rows.map((row) => columns.map((name) => csvCell(row.get(name))))];
  return new Blob(["\ufeff", ...lines.map((line) => `${line.join()}\r\n`)], { type: "text/csv" });
}

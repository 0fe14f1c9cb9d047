// SQL as a row of tokens, which is enough to colour it and to see what it reads. The server is the judge of it.

import { html } from "./dom.js";
import { identifier } from "./values.js";

/** @typedef {{kind: "comment" | "string" | "number" | "keyword" | "function" | "name" | "other", text: string, start: number}} Token */

export const KEYWORDS = new Set(
  `ALERT ALL ALTER AND AS ASC ASOF BETWEEN BY CASE CHANGE CHANGES CLEAR CREATE CROSS DELETE DESC DESCRIBE DICTIONARY
   DISTINCT DROP ELSE EMIT END EVERY EXCEPT EXISTS EXPLAIN FALSE FILL FILTER FOR FROM FULL GROUP HAVING IN INNER INSERT
   INTERVAL INTO IS JOIN LEFT LIKE LIMIT MUTABLE NOT NULL ON OR ORDER OUTER OVER PARTITION PRIMARY REPLACE RIGHT SELECT
   SET SHOW SILENT STREAM STREAMS TABLE TABLES THEN TRUE UNION UPDATE VALUES VIEW WHEN WHERE WITH WITHIN`.split(/\s+/),
);

const PATTERNS = /** @type {const} */ ([
  ["comment", /--.*|\/\*[^]*?(?:\*\/|$)/],
  ["string", /"(?:[^"\\]|\\[^])*"?|'(?:[^'\\]|\\[^])*'?/],
  ["number", /\d[\d.]*(?:[eE][+-]\d)?\w*/],
  ["name", /`[^`]*`?|[\p{L}_][\p{L}\p{N}_]*/u],
  ["other", /\s+|[^]/],
]);
const TOKEN = new RegExp(PATTERNS.map(([, pattern]) => `(${pattern.source})`).join("|"), "gu");

/**
 * Together the tokens are the whole text.
 * @param {string} sql
 * @returns {Token[]}
 */
export function tokensOf(sql) {
  return [...sql.matchAll(TOKEN)].map(({ 0: text, index: start, ...groups }) => {
    const kind = PATTERNS.find((_, position) => groups[position + 1] !== undefined)?.[0] ?? "other";
    if (kind !== "name") return { kind, text, start };
    if (KEYWORDS.has(text.toUpperCase()) && sql[start - 1] !== ".") return { kind: "keyword", text, start };
    return { kind: sql[start + text.length] === "(" ? "function" : "name", text, start };
  });
}

/**
 * The tokens without spaces and comments.
 * @param {string} sql
 */
export const wordsOf = (sql) => tokensOf(sql).filter(({ kind, text }) => kind !== "comment" && text.trim() !== "");

/**
 * @param {string} sql
 * @param {{start: number, end: number}} [fault] the part to underline
 */
export function highlighted(sql, fault) {
  return tokensOf(sql).map(({ kind, text, start }) => {
    const isFaulty = fault && start < fault.end && start + text.length > fault.start;
    const isPlain = (kind === "other" || kind === "name") && !isFaulty;
    return isPlain ? text : html("span", { className: `sql-${kind}${isFaulty ? " sql-fault" : ""}` }, text);
  });
}

/**
 * A name as it is written in SQL, between backticks only if it needs them.
 * @param {string} name
 */
export const sqlName = (name) =>
  /^[A-Za-z_]\w*$/.test(name) && !KEYWORDS.has(name.toUpperCase()) ? name : identifier(name);

/** @param {string} sql */
export function isQuery(sql) {
  const words = wordsOf(sql).map(({ text }) => text.toUpperCase());
  return (words[0] === "SELECT" || words[0] === "WITH") && !words.slice(0, -1).includes(";");
}

/**
 * The query with a column for the time of each result, which a plot of history needs. It stays as it is if it has
 * such a column, or if one could change its meaning.
 * @param {string} sql
 */
export function withTime(sql) {
  const words = wordsOf(sql);
  const has = (/** @type {RegExp} */ pattern) => words.some(({ text }) => pattern.test(text));
  const froms = words.filter(({ text }) => /^from$/i.test(text));
  const isWindowed = has(/^((tumbling|hopping|sliding|session|count|state|calendar)window|tumble|hop)$/i);
  const isSummary = !isWindowed && has(/^(group|count|sum|avg|min|max)$/i);
  const from = froms[0];
  if (
    !from ||
    froms.length > 1 ||
    isSummary ||
    has(/^(distinct|emit|changed_cols|event_time|window_start|window_end)$/i)
  )
    return sql;
  return `${sql.slice(0, from.start)}\n, cast(${isWindowed ? "window_end()" : "event_time()"}, "datetime") AS _time ${sql.slice(from.start)}`;
}

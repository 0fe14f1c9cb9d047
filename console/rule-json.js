// A rule's JSON, taken apart for forms and put together again. Whatever the forms do not know stays as it is.

import { parse } from "./values.js";

/**
 * @typedef {Record<string, unknown>} Values
 * @typedef {{type: string, values: Values}} Action
 * @typedef {{id: string, sql: string, actions: Action[], options: Values, others: Values}} Members
 */

/**
 * @param {unknown} value
 * @returns {value is Values}
 */
export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/**
 * The server matches names in any case.
 * @param {string} left
 * @param {string} right
 */
export const isSameName = (left, right) => left.toLowerCase() === right.toLowerCase();

/**
 * @param {string} text
 * @returns {Members | undefined} nothing for what forms cannot hold, such as a graph
 */
export function membersOf(text) {
  /** @type {Values} */
  let others;
  try {
    others = parse(text);
  } catch {
    return undefined;
  }
  const take = (/** @type {string} */ name) => {
    const key = Object.keys(others).find((known) => isSameName(known, name)) ?? name;
    const value = others[key];
    delete others[key];
    return value;
  };
  const id = String(take("id") ?? "");
  const sql = take("sql");
  const listed = take("actions") ?? [];
  const options = take("options") ?? {};
  if (take("graph") || typeof sql !== "string" || !Array.isArray(listed) || !isObject(options)) return undefined;
  const actions = listed
    .flatMap((action) => Object.entries(action ?? {}))
    .map(([type, values]) => ({ type, values: values ?? {} }));
  return actions.every(({ values }) => isObject(values)) ? { id, sql, actions, options, others } : undefined;
}

/** @param {Members} members */
export function textOf({ id, sql, actions, options, others }) {
  const listed = actions.map(({ type, values }) => ({ [type]: values }));
  const rule = { id, sql, actions: listed, ...(Object.keys(options).length > 0 && { options }), ...others };
  return JSON.stringify(rule, null, 2);
}

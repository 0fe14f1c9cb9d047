// How a rule's status, health and troubles are shown, on every page alike.

import { address, html, link, live } from "./dom.js";

/**
 * @typedef {{state: string, troubles: {kind: string, state: string, reason: string}[], sent: number, waiting: number,
 *   oldestWaiting: number | null, setAside: number, lost: number}} Health
 * @typedef {{id: string, status: string, file: string | null, tags: string[], health: Health, rowsInRate: number,
 *   sentRate: number}} Glance
 */

/** From the best to the worst. A rule that is well and does not run counts as stopped. */
export const STATES = ["well", "stopped", "waiting", "failing", "losing"];

/** @type {Record<string, import("./dom.js").Tone>} */
const TONES = { well: "good", waiting: "warning", failing: "bad", losing: "bad" };

/** @param {string} state */
export const toneOf = (state) => TONES[state] ?? "";

/** @param {{status: string, health: {state: string}}} rule */
export const stateOf = ({ status, health }) =>
  health.state === "well" && status !== "running" ? "stopped" : health.state;

/** @param {Glance} rule */
export const severityOf = (rule) => STATES.indexOf(stateOf(rule));

/** @param {string} state */
export const healthBadge = (state) => live(html("span", { className: `badge ${toneOf(state)}` }, state));

/** @param {string} status */
export const statusText = (status) => (status.includes("schedule") ? "scheduled" : status);

/** @param {string} id */
export const ruleLink = (id) => link(id, address("rules", { id }), "name");

/** @type {Record<string, (name: string) => HTMLElement>} */
const LINKS_FOR_COMMANDS = {
  why: (id) => link(`the page of ${id}`, address("rules", { id })),
  errors: (id) => link("Errors", address("rules", { id, tab: "errors" })),
  retry: (id) => link("Retry", address("rules", { id, tab: "errors" })),
  "rules start": (id) => link("Start", address("rules", { id })),
  import: (name) => link("Import", address("tables", { name })),
  topics: () => link("Topics", "#/topics"),
  tail: (filter) => link("Topics", address("topics", { filter: filter.replaceAll("'", "") })),
};

/**
 * The server's wording, with a link or a button in the place of each command that the console can stand in for.
 * @param {string} text
 * @param {Record<string, (name: string) => HTMLElement>} controls the page's own, by command
 */
export function advice(text, controls = {}) {
  const standIns = new Map(Object.entries({ ...LINKS_FOR_COMMANDS, ...controls }));
  return text.split(/`([^`]*)`/).map((part, index) => {
    if (index % 2 === 0) return part;
    const [, command = "", name = ""] = /^brooklet (rules \w+|\w+) ?(\S*)/.exec(part) ?? [];
    return standIns.get(command)?.(name) ?? html("code", {}, part);
  });
}

/**
 * A message of the server's, made to stand by itself.
 * @param {string} message
 */
export const sentence = (message) =>
  advice(message.charAt(0).toUpperCase() + message.slice(1).replace(/[^.?]$/, "$&."));

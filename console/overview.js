// The first page, which answers "is anything wrong?".

import { get } from "./api.js";
import { address, bar, callout, fill, hint, html, keepFresh, link, live, panel, prose } from "./dom.js";
import { STATES, advice, healthBadge, ruleLink, severityOf, stateOf, toneOf } from "./health.js";
import { isAdmin } from "./session.js";
import { durationOf, sizeOf, whole } from "./units.js";
import { counted, perSecond, roundedRate } from "./values.js";

/**
 * @typedef {import("./health.js").Glance} Glance
 * @typedef {{file: string, line: number | null, message: string}} FileProblem
 * @typedef {object} Overview
 * @property {number} time
 * @property {Glance[]} rules
 * @property {Record<string, {refused: number, failed: number, late: number, orphaned: number}>} leftBehind
 * @property {FileProblem[]} fileProblems
 * @property {{backlogBytes: number, budgetBytes: number | null, historyBytes: number, failure: string | null}} disk
 * @property {{countedBytes: number, budgetBytes: number | null, residentBytes: number | null}} memory
 */

const MAX_TROUBLED_SHOWN = 8;
const MAX_RANKED_SHOWN = 6;
/** From this share of a budget on, its use is a trouble. */
const TIGHT_SHARE = 0.8;
/** With less room than this for backlogs, the disk is as good as full. */
const MIN_ROOM_BYTES = 16 << 20;

/** @type {import("./main.js").Page} */
export function overviewPage(_parameters, leaving) {
  const content = html("div");
  const problem = keepFresh(leaving, async (signal) => fill(content, ...drawn(await get("overview", signal))));
  return [bar(html("h1", {}, "Overview"), isAdmin() && link("New rule", "#/edit", "button")), problem, content];
}

/** @param {Overview} overview */
function drawn(overview) {
  const { rules, fileProblems, leftBehind } = overview;
  const troubled = rules.filter((rule) => rule.health.troubles.length > 0);
  const attention = [...fileProblems.map(brokenFile), ...troubledRules(troubled), ...goneRules(leftBehind)];
  return [
    verdict(overview),
    rules.length > 0 ? tiles(rules) : firstSteps(),
    attention.length > 0 && panel("Needs attention", html("ul", { className: "items" }, ...attention)),
    html(
      "div",
      { className: "columns thirds" },
      panel("Backlogs", backlogs(overview)),
      panel("Busiest rules", busiest(rules)),
      panel("Disk and memory", ...resources(overview)),
    ),
  ];
}

/** @param {Overview} overview */
function verdict({ rules, fileProblems, leftBehind, disk, memory }) {
  const inState = (/** @type {string} */ state) => rules.filter((rule) => stateOf(rule) === state).length;
  /** @type {(count: number, one: string, many: string, what: string) => string | false} */
  const some = (count, one, many, what) => count > 0 && `${counted(count, one, many)} ${what}.`;
  const broken = new Set(fileProblems.map(({ file }) => file)).size;
  const room = (disk.budgetBytes ?? Infinity) - disk.backlogBytes;
  const grave = [
    some(inState("losing"), "rule is", "rules are", "losing messages"),
    some(inState("failing"), "rule is", "rules are", "failing"),
    some(broken, "rule file is", "rule files are", "broken"),
    disk.failure && "The disk cannot be written.",
  ].filter(Boolean);
  const mild = [
    some(inState("waiting"), "rule is", "rules are", "waiting"),
    some(Object.keys(leftBehind).length, "removed rule has", "removed rules have", "left messages behind"),
    (isTight(disk.backlogBytes, disk.budgetBytes) || room < MIN_ROOM_BYTES) && "The disk is nearly full.",
    isTight(memory.countedBytes, memory.budgetBytes) && "Memory is running out.",
  ].filter(Boolean);

  const running = rules.filter((rule) => rule.status === "running").length;
  const calm = rules.length > 0 ? `${counted(running, "rule is", "rules are")} running.` : "There are no rules yet.";
  const tone = grave.length > 0 ? "bad" : mild.length > 0 ? "warning" : "good";
  const headline = { bad: "Something is wrong", warning: "Something needs watching", good: "Nothing is wrong" }[tone];
  const details = [...grave, ...mild].join(" ") || calm;
  return html("div", { className: `verdict current ${tone}` }, html("h2", {}, headline), html("p", {}, details));
}

/**
 * @param {number} used
 * @param {number | null} budget
 */
const isTight = (used, budget) => budget !== null && used > 0 && used >= TIGHT_SHARE * budget;

/** @param {Glance[]} rules */
function tiles(rules) {
  const tile = (/** @type {string} */ state) => {
    const count = rules.filter((rule) => stateOf(rule) === state).length;
    const className = `tile ${count > 0 ? toneOf(state) : "none"}`;
    const figure = html("strong", {}, live(whole(count)));
    return html("a", { className, href: address("rules", { health: state }) }, figure, html("span", {}, state));
  };
  return html("div", { className: "tiles" }, ...STATES.toReversed().map(tile));
}

function firstSteps() {
  if (!isAdmin()) return null;
  const step = (/** @type {HTMLElement} */ title, /** @type {string} */ text) => html("li", {}, title, hint(text));
  const steps = [
    step(link("See what arrives", "#/topics"), "Point a device at this gateway. Its topics appear as it publishes."),
    step(link("Make a stream", address("streams", { topic: "" })), "A stream gives some topics a name for SQL."),
    step(link("Write a rule", "#/edit"), "A rule runs a query on the stream, and sends the results on."),
  ];
  return panel("From a topic to a rule", html("ol", { className: "steps" }, ...steps));
}

/**
 * @param {HTMLElement} badge
 * @param {HTMLElement} title
 * @param {HTMLElement[]} details
 */
const item = (badge, title, ...details) => html("li", {}, badge, html("div", {}, title, ...details));

/** @param {FileProblem} problem */
export function brokenFile({ file, line, message }) {
  const place = html("strong", { className: "name" }, line ? `${file}, line ${line}` : file);
  const badge = html("span", {}, html("span", { className: "badge bad" }, "broken file"));
  return item(badge, place, html("p", { className: message.includes("\n") ? "code" : "" }, ...prose(message)));
}

/** @param {Glance[]} rules */
function troubledRules(rules) {
  const worst = rules.toSorted((left, right) => severityOf(right) - severityOf(left)).slice(0, MAX_TROUBLED_SHOWN);
  const items = worst.map(({ id, health }) => {
    const reasons = health.troubles.map(({ reason }) => html("p", {}, ...advice(reason)));
    return item(healthBadge(health.state), ruleLink(id), ...reasons);
  });
  const others = rules.length - worst.length;
  return others > 0 ? [...items, item(html("span"), link(`and ${counted(others, "more rule")}`, "#/rules"))] : items;
}

/** @param {Overview["leftBehind"]} leftBehind */
function goneRules(leftBehind) {
  return Object.entries(leftBehind).map(([id, { refused, failed, late, orphaned }]) => {
    const kept = counted(refused + failed + late + orphaned, "message");
    const badge = html("span", {}, html("span", { className: "badge warning" }, "removed"));
    const title = link(id, address("rules", { id, tab: "errors", removed: "yes" }), "name");
    return item(badge, title, html("p", {}, `The rule is gone, and has left ${kept} to export or delete.`));
  });
}

/**
 * The rules with the largest figures, each with a text for it.
 * @param {Glance[]} rules
 * @param {(rule: Glance) => number} figure
 * @param {(rule: Glance) => string} text
 * @param {string} sort the column by which the list of rules shows the rest
 */
function ranking(rules, figure, text, sort) {
  const ranked = rules.filter((rule) => figure(rule) > 0).sort((left, right) => figure(right) - figure(left));
  const lines = ranked.slice(0, MAX_RANKED_SHOWN).map((rule) => html("li", {}, ruleLink(rule.id), live(text(rule))));
  const others = ranked.length - lines.length;
  const rest = others > 0 && html("li", {}, link(`and ${counted(others, "more rule")}`, address("rules", { sort })));
  return lines.length > 0 && html("ul", { className: "ranking" }, ...lines, rest);
}

/** @param {Overview} overview */
function backlogs({ rules, time }) {
  const text = (/** @type {Glance} */ { health }) =>
    whole(health.waiting) + (health.oldestWaiting ? `, for ${durationOf(time - health.oldestWaiting)}` : "");
  return ranking(rules, (rule) => rule.health.waiting, text, "Waiting") || hint(live("No message waits to be sent."));
}

/** @param {Glance[]} rules */
function busiest(rules) {
  // Rounded as it is shown, so that rules of one pace do not swap places at each refresh.
  const pace = (/** @type {Glance} */ rule) => roundedRate(rule.rowsInRate);
  return ranking(rules, pace, (rule) => perSecond(rule.rowsInRate), "In") || hint(live("No rows are coming in."));
}

/** @param {Overview} overview */
function resources({ disk, memory }) {
  return [
    gauge("Backlogs on disk", disk.backlogBytes, disk.budgetBytes),
    disk.historyBytes > 0 && hint(`History takes ${sizeOf(disk.historyBytes)}, and gives way to backlogs.`),
    disk.failure && callout("bad", `Checkpoints fail: ${disk.failure}`),
    gauge("Rules’ state in memory", memory.countedBytes, memory.budgetBytes),
    memory.residentBytes !== null && hint(`The whole program takes ${sizeOf(memory.residentBytes)}.`),
  ];
}

/**
 * @param {string} title
 * @param {number} used
 * @param {number | null} budget
 */
function gauge(title, used, budget) {
  const amount = budget === null ? sizeOf(used) : `${sizeOf(used)} of ${sizeOf(budget)}`;
  const meter = budget !== null && html("progress", { max: budget || 1, value: used, ariaLabel: title });
  const className = `gauge ${isTight(used, budget) ? "bad" : ""}`;
  return html("div", { className }, html("span", {}, title), live(amount), meter);
}

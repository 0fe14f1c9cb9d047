// The list of rules, with the worst first.

import { get } from "./api.js";
import { bar, field, fill, html, keepFresh, labelledChoice, link, live, panel } from "./dom.js";
import { STATES, advice, healthBadge, ruleLink, severityOf, stateOf, statusText } from "./health.js";
import { List } from "./list.js";
import { remember } from "./location.js";
import { brokenFile } from "./overview.js";
import { rulePage } from "./rule.js";
import { isAdmin } from "./session.js";
import { whole } from "./units.js";
import { perSecond } from "./values.js";

/** @typedef {import("./health.js").Glance} Glance */

/**
 * @param {string} title
 * @param {(rule: Glance) => number} order
 * @param {(figure: number) => string} text
 * @returns {import("./list.js").Column<Glance>}
 */
const figure = (title, order, text) => ({
  title,
  order,
  className: "number",
  cell: (rule) => live(html("span", { className: order(rule) > 0 ? "" : "faint" }, text(order(rule)))),
});

/** @type {import("./list.js").Column<Glance>[]} */
const COLUMNS = [
  { title: "Rule", order: (rule) => rule.id, cell: nameWithTrouble, className: "title" },
  { title: "Health", order: severityOf, cell: (rule) => healthBadge(stateOf(rule)) },
  { title: "Status", order: (rule) => rule.status, cell: (rule) => live(statusText(rule.status)), className: "word" },
  figure("In", (rule) => Number(rule.rowsInRate.toPrecision(2)), perSecond),
  figure("Sent", (rule) => Number(rule.sentRate.toPrecision(2)), perSecond),
  figure("Waiting", (rule) => rule.health.waiting, whole),
  figure("Set aside", (rule) => rule.health.setAside, whole),
];

/** @type {import("./main.js").Page} */
export function rulesPage(parameters, leaving) {
  if (parameters.has("id")) return rulePage(parameters, leaving);
  const text = (/** @type {Glance} */ rule) => [rule.id, rule.status, stateOf(rule), rule.file, ...rule.tags].join(" ");
  const list = new List(parameters, { noun: "rule", columns: COLUMNS, sort: "Health", text });
  const states = new Map([["", "any"], ...STATES.map((state) => /** @type {const} */ ([state, state]))]);
  const health = labelledChoice(states, parameters.get("health"));
  const files = html("div");
  /** @type {Glance[]} */
  let rules = [];
  const draw = () => list.show(rules.filter((rule) => health.value === "" || stateOf(rule) === health.value));
  health.onchange = () => {
    remember({ health: health.value });
    draw();
  };

  const problem = keepFresh(leaving, async (signal) => {
    /** @type {import("./overview.js").Overview} */
    const overview = await get("overview", signal);
    const broken = overview.fileProblems.map(brokenFile);
    fill(files, broken.length > 0 && panel("Rule files", html("ul", { className: "items" }, ...broken)));
    rules = overview.rules;
    draw();
  });
  const create = isAdmin() && link("New rule", "#/edit", "button main");
  return [
    bar(html("h1", {}, "Rules"), list.searchField, field("Health", health), create),
    problem,
    files,
    list.element,
  ];
}

/** @param {Glance} rule */
function nameWithTrouble({ id, health }) {
  const worst = health.troubles[0];
  return html("div", {}, ruleLink(id), worst && html("p", { className: "hint" }, ...advice(worst.reason)));
}

// The list of rules.

import { get } from "./api.js";
import { address, field, fill, hint, html, keepFresh, table } from "./dom.js";
import { healthBadge, rulePage, statusBadge } from "./rule.js";
import { counted } from "./values.js";

const MOST_SHOWN = 500;

/** @typedef {{status: string, exceptions_total: number, last_exception: string}} Summary */
/** @typedef {{state: string, troubles: {reason: string}[]}} Health */
/** @typedef {{file: string, line: number | null, message: string}} FileProblem */

/** @type {import("./main.js").Page} */
export function rulesPage(parameters, leaving) {
  if (parameters.has("id")) return rulePage(parameters, leaving);
  const filter = html("input", { type: "search", placeholder: "part of an id" });
  const list = html("div");
  const problem = keepFresh(leaving, async () => {
    /** @type {[Record<string, Summary>, Record<string, Health>, {problems: FileProblem[]}]} */
    const [statuses, health, { problems }] = await Promise.all([
      get("rules/status/all"),
      get("rules/health/all"),
      get("rulefiles"),
    ]);
    const rules = Object.entries(statuses).filter(([id]) => id.includes(filter.value));
    const rows = rules
      .slice(0, MOST_SHOWN)
      .map(([id, summary]) => [
        html("a", { href: address("rules", { id }) }, id),
        statusBadge(summary.status),
        healthBadge(health[id]?.state ?? "well"),
        String(summary.exceptions_total),
        health[id]?.troubles[0]?.reason ?? summary.last_exception,
      ]);
    fill(
      list,
      ...problems.map(({ file, line, message }) =>
        html("pre", { className: "notice bad" }, `${file}${line ? `:${line}` : ""}: ${message}`),
      ),
      rows.length > 0 ? table(["Rule", "Status", "Health", "Errors", "Detail"], rows) : hint("No rules here."),
      rules.length > rows.length && hint(`${counted(rules.length - rows.length, "more rule")}; narrow them by id.`),
    );
  });
  return [html("div", { className: "bar" }, html("h1", {}, "Rules"), field("Find", filter)), problem, list];
}

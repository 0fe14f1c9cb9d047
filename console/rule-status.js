// A rule's throughput, its stages and its definition.

import { call, get } from "./api.js";
import { address, fill, hint, html, keepFresh, link, live, panel, table } from "./dom.js";
import { Plot } from "./plot.js";
import { membersOf } from "./rule-json.js";
import { highlighted } from "./sql-text.js";
import { whole } from "./units.js";
import { perSecond } from "./values.js";

/** @typedef {{kind: string, rate: number, points: {time: number, rate: number}[]}} Rates */

const MIN_PERIOD_MS = 60_000;
const DEFINITION_REFRESH_MS = 5000;

/**
 * @param {import("./rule.js").Context} context
 * @returns {import("./rule.js").Tab}
 */
export function statusTab({ path, leaving }) {
  const plot = new Plot({
    title: "Throughput",
    empty: "The rule has not run since the server started.",
    isRate: true,
    format: perSecond,
  });
  const rates = html("div", { className: "rates" });
  const stages = html("div", { className: "stages" });
  const owner = html("div");
  const definition = html("div");

  const showThroughput = async (/** @type {AbortSignal} */ signal) => {
    /** @type {{time: number, sources: Rates[], sinks: Rates[]}} */
    const { time, sources, sinks } = await get(`${path}/throughput`, signal);
    const nodes = [...named(sources, "in from"), ...named(sinks, "sent to")];
    const start = Math.min(time - MIN_PERIOD_MS, ...nodes.map(({ points }) => points[0]?.time ?? time));
    const series = nodes.map(({ name, points }) => ({
      name,
      points: [{ time: start, rate: 0 }, ...points].map((point) => ({ time: point.time, value: point.rate })),
    }));
    plot.show(series, { low: start, high: time });
    fill(
      rates,
      ...nodes.map(({ name, rate }) => html("span", {}, `${name} `, html("strong", {}, live(perSecond(rate))))),
    );
  };
  const showDefinition = async (/** @type {AbortSignal} */ signal) =>
    fill(definition, ...described(await call("GET", path, undefined, signal)));

  return {
    nodes: [
      panel("Throughput", keepFresh(leaving, showThroughput), plot.element, rates),
      html(
        "div",
        { className: "columns" },
        panel("Definition", keepFresh(leaving, showDefinition, DEFINITION_REFRESH_MS), owner, definition),
        panel("Where the rows go", stages),
      ),
    ],
    update({ file }, why) {
      const rows = why.stages.map(({ name, rowsIn, rowsOut }) => [name, whole(rowsIn), whole(rowsOut)]);
      fill(
        stages,
        rows.length > 0 ? table(["Stage", "In", "Out"], rows) : hint("The rule has not run since the server started."),
      );
      fill(owner, file && hint("From the file ", html("code", {}, file), "."));
    },
  };
}

/**
 * Two of one kind are told apart by their positions.
 * @param {Rates[]} nodes
 * @param {string} direction
 */
function named(nodes, direction) {
  return nodes.map((node, index) => {
    const hasTwin = nodes.some((other) => other !== node && other.kind === node.kind);
    return { ...node, name: `${direction} ${node.kind}${hasTwin ? ` (${index + 1})` : ""}` };
  });
}

/** @param {string} text the rule's JSON */
function described(text) {
  const { sql, actions, options } = membersOf(text) ?? {};
  if (!sql) return [html("pre", { className: "code block" }, text)];
  const settings = [
    ...(actions ?? []),
    ...(Object.keys(options ?? {}).length > 0 ? [{ type: "options", values: options }] : []),
  ];
  const lines = settings.flatMap(({ type, values }) => [
    html("dt", {}, type),
    html("dd", { className: "code" }, JSON.stringify(values, null, 1).replace(/\n */g, " ")),
  ]);
  return [
    html("pre", { className: "code block" }, ...highlighted(sql)),
    html("dl", {}, ...lines),
    // Only the editor can run a query with the rule's variables.
    !sql.includes("${") && hint(link("Run this query", address("sql", { sql }))),
  ];
}

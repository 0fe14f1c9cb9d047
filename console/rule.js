// One rule: its status, where its rows stop, its errors and its throughput.

import { call, get } from "./api.js";
import { Notice, address, button, fill, hint, html, keepFresh, panel, prose, table } from "./dom.js";
import { Plot } from "./plot.js";
import { Rate, counted, shown, timeOf } from "./values.js";

/**
 * @typedef {{flowing: boolean, findings: {message: string, remedy: string}[],
 *   stages: {name: string, rowsIn: number, rowsOut: number}[]}} Why
 * @typedef {{total: number, recent: {time: number, reason: string, row?: unknown}[]}} Errors
 */

/** @param {string} status */
export function statusBadge(status) {
  const tone = status === "running" ? "good" : status.includes("error") ? "bad" : "";
  return html("span", { className: `badge ${tone}` }, status);
}

/** @param {string} state */
export function healthBadge(state) {
  const tone = state === "well" ? "good" : state === "waiting" ? "" : "bad";
  return html("span", { className: `badge ${tone}` }, state);
}

/** @type {import("./main.js").Page} */
export function rulePage(parameters, leaving) {
  const id = parameters.get("id") ?? "";
  const path = `rules/${encodeURIComponent(id)}`;
  const [badge, why, errors, definition] = [html("span"), html("div"), html("div"), html("div")];
  const [notice, plot, rateIn, rateOut] = [new Notice(), new Plot(), new Rate(2), new Rate(2)];
  const command = (/** @type {string} */ verb) => () => notice.attempt(() => call("POST", `${path}/${verb}`));
  const start = button("Start", command("start"));

  const problem = keepFresh(leaving, async () => {
    const [rule, status, findings, failures] = await Promise.all([
      get(path),
      get(`${path}/status`),
      get(`${path}/why`),
      get(`${path}/errors`),
    ]);
    fill(badge, statusBadge(status.status), " ", healthBadge(status.health));
    start.hidden = status.status === "running";
    fill(why, ...explained(findings, status.warnings));
    fill(errors, ...listed(failures));
    fill(definition, ...described(rule, status.file));
    const rowsIn = rateIn.read(counters(status, "source_").reduce((sum, count) => sum + count, 0));
    const rowsOut = rateOut.read(Math.max(0, ...counters(status, "sink_")));
    if (rowsIn !== undefined && rowsOut !== undefined) plot.add(rowsIn, rowsOut);
  });

  const drop = () =>
    confirm(`Drop the rule ${id}, and the state of its windows?`) &&
    notice.attempt(async () => {
      await call("DELETE", path);
      location.hash = "#/rules";
    });
  const commands = [start, button("Stop", command("stop")), button("Drop", drop, "bad")];
  return [
    html("div", { className: "bar" }, html("h1", {}, id, " ", badge), ...commands),
    problem,
    notice.element,
    html("div", { className: "columns" }, panel("Where the rows go", why), panel("Throughput", plot.element)),
    panel("Errors", errors),
    panel("Definition", definition),
  ];
}

/**
 * @param {Record<string, unknown>} status
 * @param {string} prefix
 */
function counters(status, prefix) {
  const names = Object.keys(status).filter((name) => name.startsWith(prefix) && name.endsWith("_records_in_total"));
  return names.map((name) => Number(status[name]));
}

/**
 * @param {Why} why
 * @param {string | undefined} warnings
 */
function explained({ flowing, findings, stages }, warnings) {
  const finding = (/** @type {Why["findings"][number]} */ { message, remedy }) =>
    html(
      "div",
      { className: "notice warning" },
      html("strong", {}, ...prose(message)),
      html("div", {}, ...prose(remedy)),
    );
  const rows = stages.map(({ name, rowsIn, rowsOut }) => [
    name,
    rowsIn.toLocaleString("en"),
    rowsOut.toLocaleString("en"),
  ]);
  return [
    flowing && html("div", { className: "notice good" }, "Rows come out."),
    ...findings.map(finding),
    warnings && html("pre", { className: "notice warning" }, warnings),
    rows.length > 0 && table(["Stage", "Rows in", "Rows out"], rows),
  ];
}

/** @param {Errors} errors */
function listed({ total, recent }) {
  if (total === 0) return [hint("None.")];
  const rows = recent.toReversed().map(({ time, reason, row }) => [timeOf(time), reason, shown(row ?? undefined)]);
  return [hint(`${counted(total, "error")}, the latest first.`), table(["Time", "Reason", "Row"], rows)];
}

/**
 * @param {{sql?: string}} rule
 * @param {string | undefined} file
 */
function described({ sql, ...rest }, file) {
  return [
    sql && html("pre", { className: "code" }, sql),
    hint(file && `From the file ${file}. `, sql && html("a", { href: address("sql", { sql }) }, "Open in the editor")),
    html("pre", { className: "code" }, JSON.stringify(rest, null, 2)),
  ];
}

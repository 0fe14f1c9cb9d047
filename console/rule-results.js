// A rule's results from history, and the rows behind each.

import { get } from "./api.js";
import {
  Notice,
  address,
  bar,
  button,
  callout,
  download,
  field,
  fill,
  hint,
  html,
  keepFresh,
  labelledChoice,
  link,
  panel,
  table,
} from "./dom.js";
import { cell } from "./grid.js";
import { sentence } from "./health.js";
import { remember } from "./location.js";
import { RowPlot } from "./row-plot.js";
import { PERIODS, lengthOf } from "./units.js";
import { counted, literal, shown, timeOf } from "./values.js";

/**
 * @typedef {import("./values.js").Row} Row
 * @typedef {{time: number, index: number, row: Row}} Result
 * @typedef {{time: number, stream: string, topic?: string, row: Row}} Input
 * @typedef {{rule: string, result: Result, key?: Row, inputs: Input[], omitted: number, closedBy?: Input,
 *   tables?: Record<string, Row[]>, notes: string[], upstream?: Trace}} Trace
 */

const PAGE_LENGTH = 100;
const REFRESH_MS = 3000;

/**
 * @param {import("./rule.js").Context} context
 * @returns {import("./rule.js").Tab}
 */
export function resultsTab({ id, path, parameters, leaving }) {
  const period = labelledChoice(PERIODS, parameters.get("since") ?? "24h");
  const until = html("input", { type: "datetime-local", step: "1", value: parameters.get("until") ?? "" });
  const whole = link("Query and plot them all", "");
  const notice = new Notice();
  const plot = new RowPlot();
  const list = html("div", { className: "results" });

  const selected = selectedColumns(path, leaving);

  const refresh = async (/** @type {AbortSignal} */ signal) => {
    const query = new URLSearchParams({ since: period.value, limit: String(PAGE_LENGTH) });
    if (until.value) {
      const end = new Date(until.value).getTime();
      query.set("since", String(end - lengthOf(period.value)));
      query.set("until", String(end));
    }
    whole.href = address("sql", { sql: `SELECT * FROM results(${literal(id)})`, since: period.value, run: "yes" });
    /** @type {{results: Result[], notes: string[]}} */
    const { results, notes } = await get(`${path}/results?${query}`, signal);
    const columns = await selected;
    plot.clear();
    results.forEach(({ row, time }) => plot.add(inOrder(row, columns), time));
    const count = results.length < PAGE_LENGTH ? counted(results.length, "result") : `The last ${PAGE_LENGTH} results`;
    const summary = results.length > 0 ? `${count}, the latest first.` : "No results in this time.";
    const remarks = notes.flatMap((note) => [" ", ...sentence(note)]);
    fill(
      list,
      hint(summary, ...remarks),
      results.length > 0 && rowTable(results, "", (it) => whyButton(path, it, columns), columns),
    );
  };
  period.onchange = until.onchange = () => {
    remember({ since: period.value, until: until.value });
    notice.attempt(() => refresh(leaving));
  };
  const controls = bar(
    html("h2", { className: "grow" }, "Results"),
    field("Period", period),
    field("Up to", until),
    whole,
  );
  const problem = keepFresh(leaving, refresh, REFRESH_MS);
  return { nodes: [html("section", {}, controls, problem, notice.element, plot.element, list)] };
}

/**
 * The columns in the order of the rule's `SELECT`. The server knows them only while the rule runs.
 * @param {string} path
 * @param {AbortSignal} leaving
 */
async function selectedColumns(path, leaving) {
  /** @type {Record<string, {index: number}>} */
  const schema = await get(`${path}/schema`, leaving).catch(() => ({}));
  return Object.entries(schema)
    .sort(([, left], [, right]) => left.index - right.index)
    .map(([name]) => name);
}

/**
 * @param {Row} row
 * @param {string[]} leading the columns that come first
 * @returns {Row}
 */
function inOrder(row, leading) {
  const first = leading.filter((name) => Object.hasOwn(row, name)).map((name) => [name, row[name]]);
  return { ...Object.fromEntries(first), ...row };
}

/**
 * Rows after their times, with one more cell for each.
 * @template {{time: number, row: Row}} Entry
 * @param {Entry[]} entries
 * @param {string} heading
 * @param {(entry: Entry) => import("./dom.js").Child} extra
 * @param {string[]} leading the columns that come first
 */
function rowTable(entries, heading, extra, leading = []) {
  const columns = [...new Set([...leading, ...entries.flatMap(({ row }) => Object.keys(row))])];
  const rows = entries.map((entry) => [
    html("time", {}, timeOf(entry.time)),
    extra(entry),
    ...columns.map((name) => cell(Object.hasOwn(entry.row, name) ? entry.row[name] : undefined)),
  ]);
  return table(["Time", heading, ...columns], rows);
}

/**
 * @param {string} path
 * @param {Result} result
 * @param {string[]} columns in the order of the `SELECT`
 */
function whyButton(path, { time, index }, columns) {
  const selection = `at=${time}&index=${index}`;
  return button("Why", () => showTrace(path, selection, columns), "small");
}

/**
 * @param {string} path
 * @param {string} selection
 * @param {string[]} columns
 */
function showTrace(path, selection, columns) {
  const notice = new Notice();
  const content = html("div", {}, hint("Replaying the history…"));
  const closing = new AbortController();
  const saveCase = () =>
    notice.attempt(async () => {
      const recorded = await get(`${path}/results/case?${selection}`, closing.signal);
      download("recorded.test", new Blob([recorded.case]));
    });
  const title = html("h2", { className: "grow" }, "The rows behind this result");
  const heading = bar(
    title,
    button("Save as a test", saveCase),
    button("Close", () => dialog.close()),
  );
  const dialog = html("dialog", { className: "large", ariaLabel: title.textContent }, heading, notice.element, content);
  dialog.onclose = () => {
    closing.abort();
    dialog.remove();
  };
  document.body.append(dialog);
  dialog.showModal();
  notice.attempt(async () => {
    const trace = await get(`${path}/results/why?${selection}`, closing.signal).finally(() => fill(content));
    fill(content, ...traced(trace, columns));
  });
}

/**
 * @param {Trace} trace
 * @param {string[]} columns those of the result that come first
 * @returns {import("./dom.js").Child[]}
 */
function traced({ rule, result, key = {}, inputs, omitted, closedBy, tables = {}, notes, upstream }, columns = []) {
  const origin = (/** @type {Input} */ input) => input.topic ?? input.stream;
  const keys = Object.entries(key ?? {}).map(([name, value]) => `${name} = ${shown(value)}`);
  const title = counted(inputs.length + omitted, "input row") + (keys.length > 0 ? ` with ${keys.join(", ")}` : "");
  const joined = Object.entries(tables).map(([name, rows]) =>
    panel(`From the table ${name}`, ...rows.map((row) => html("p", { className: "code" }, shown(row)))),
  );
  return [
    ...notes.map((note) => callout("", ...sentence(note))),
    panel(
      "Result",
      rowTable([result], "Rule", () => rule, columns),
    ),
    panel(title, omitted > 0 && hint(`${counted(omitted, "row")} not shown.`), rowTable(inputs, "From", origin)),
    closedBy && panel("The row that closed its window", rowTable([closedBy], "From", origin)),
    ...joined,
    ...(upstream ? [html("h2", {}, `Before that, in the rule ${upstream.rule}`), ...traced(upstream)] : []),
  ];
}

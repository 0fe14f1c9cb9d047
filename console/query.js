// The SQL page: any statement, and queries that run live or over history.

import { runSql } from "./api.js";
import { address, bar, button, field, html } from "./dom.js";
import { grid } from "./grid.js";
import { remember } from "./location.js";
import { QueryView } from "./query-view.js";
import { isAdmin } from "./session.js";
import { SqlInput } from "./sql-input.js";
import { isQuery } from "./sql-text.js";
import { counted } from "./values.js";

const DRAFT_KEY = "brooklet-sql";

/** @type {import("./main.js").Page} */
export function queryPage(parameters, leaving) {
  const view = new QueryView(leaving, parameters.get("since"));
  const isEventTime = html("input", { type: "checkbox" });
  /** @type {() => Promise<void>} */
  const run = async () => {
    if (isQuery(input.value)) return view.run(input.value, isEventTime.checked ? { isEventTime: true } : {});
    await runStatements(input.value, view);
    await input.vocabulary.load();
  };
  const input = new SqlInput(parameters.get("sql") ?? sessionStorage.getItem(DRAFT_KEY) ?? "", leaving, run);
  input.control.addEventListener("input", () => {
    sessionStorage.setItem(DRAFT_KEY, input.value);
    if (parameters.has("sql")) remember({ sql: "", run: "" });
    parameters.delete("sql");
  });
  view.period.onchange = () => {
    remember({ since: view.period.value });
    if (isQuery(input.value)) run();
  };
  // An address can start a query, but never a statement that changes something.
  if (parameters.has("run") && isQuery(input.value)) run();

  const makeRule = () => {
    location.hash = address("edit", { sql: input.value, ...(isEventTime.checked && { eventTime: "yes" }) });
  };
  const commands = bar(
    Object.assign(button("Run", run, "main"), { title: "Ctrl+Enter" }),
    view.watcher.stopButton,
    field("Over", view.period),
    field("Event time", isEventTime),
    html("span", { className: "grow" }),
    isAdmin() && button("Make it a rule", makeRule),
  );
  const keys = html("span", { className: "hint keys" }, "Ctrl+Enter runs. Ctrl+Space completes.");
  return [bar(html("h1", {}, "SQL"), keys), html("section", {}, input.element, commands), view.element];
}

/**
 * @param {string} sql
 * @param {QueryView} view
 */
function runStatements(sql, view) {
  view.clear();
  return view.watcher.notice.attempt(async () => {
    const last = await runSql(sql);
    const outcomes = [...(last.earlier ?? []), last];
    view.watcher.results.replaceChildren(...outcomes.flatMap(({ cells }) => (cells ? [grid(cells)] : [])));
    const lines = outcomes.map(({ message, changed }) =>
      changed === undefined ? message : `${counted(changed, "row")} changed.`,
    );
    return lines.filter(Boolean).join("\n");
  });
}

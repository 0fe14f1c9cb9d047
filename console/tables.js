// The list of tables, which leads to each one's rows.

import { get, runSql } from "./api.js";
import { Notice, address, button, field, fill, hint, html, keepFresh, table } from "./dom.js";
import { remember } from "./location.js";
import { isAdmin } from "./session.js";
import { TableView } from "./table.js";
import { identifier, literal } from "./values.js";
import { openDialog } from "./viewer.js";

/** @typedef {{name: string, kind: string, key: string[], columns: [string, string][], rows: number | null}} Summary */

/** @type {import("./main.js").Page} */
export function tablesPage(parameters, leaving) {
  const name = parameters.get("name");
  return name === null ? listPage(parameters, leaving) : tablePage(name, parameters, leaving);
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<Summary[]>}
 */
const readSummaries = (signal) => get("overview/tables", signal);

/**
 * @param {string} name
 * @param {URLSearchParams} parameters
 * @param {AbortSignal} leaving
 */
function tablePage(name, parameters, leaving) {
  const content = html("div");
  const notice = new Notice();
  notice.attempt(async () => {
    const summary = (await readSummaries(leaving)).find((summary) => summary.name === name);
    if (!summary) throw new Error(`There is no table ${name}.`);
    if (summary.kind !== "scan table") return content.append(...new TableView(summary, parameters, leaving).elements);
    const reason = "Each rule that joins a scan table keeps a copy of its own, so there are no rows to show here.";
    content.append(html("h1", {}, name), hint(reason));
  });
  return [notice.element, content];
}

/** @type {import("./main.js").Page} */
function listPage(parameters, leaving) {
  const content = html("div");
  const filter = html("input", {
    type: "search",
    value: parameters.get("filter") ?? "",
    placeholder: "part of a name",
  });
  /** @type {Summary[]} */
  let summaries = [];
  const draw = () => {
    const found = summaries.filter(({ name }) => name.toLowerCase().includes(filter.value.trim().toLowerCase()));
    const rows = found.map(({ name, kind, key, rows }) => [
      html("a", { href: address("tables", { name }) }, name),
      kind,
      key.join(", "),
      rows?.toLocaleString("en"),
    ]);
    const none = summaries.length > 0 ? "No table matches." : "There are no tables.";
    fill(content, rows.length > 0 ? table(["Table", "Kind", "Key", "Rows"], rows) : hint(none));
  };
  filter.oninput = () => {
    remember({ filter: filter.value });
    draw();
  };
  const problem = keepFresh(leaving, async (signal) => {
    summaries = await readSummaries(signal);
    draw();
  });
  const create = isAdmin() && button("New table", openNewTable, "main");
  return [
    html("div", { className: "bar" }, html("h1", {}, "Tables"), field("Filter", filter), create),
    problem,
    content,
  ];
}

function openNewTable() {
  const name = html("input", { required: true, placeholder: "assets" });
  const key = html("input", { required: true, placeholder: "id" });
  const notice = new Notice();
  const create = async () => {
    const table = name.value.trim();
    const options = `TYPE='memory', DATASOURCE=${literal(table)}, KEY=${literal(key.value.trim())}`;
    await runSql(`CREATE TABLE ${identifier(table)} () WITH (${options})`);
    location.hash = address("tables", { name: table });
  };
  const cancel = button("Cancel", () => dialog.close());
  const entry = html(
    "form",
    {},
    html("div", { className: "bar" }, field("Name", name), field("Key column", key)),
    hint("It holds one row for each key, with any columns. For columns with types, write its CREATE in SQL."),
    notice.element,
    html("div", { className: "bar dialog-commands" }, cancel, html("button", { className: "main" }, "Create")),
  );
  entry.onsubmit = (event) => {
    event.preventDefault();
    notice.attempt(create);
  };
  const dialog = openDialog("New table", entry);
}

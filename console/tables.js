// The list of tables, which leads to each one's rows.

import { get, runSql } from "./api.js";
import { Notice, address, bar, button, field, hint, html, keepFresh, link } from "./dom.js";
import { List } from "./list.js";
import { isAdmin } from "./session.js";
import { TableView } from "./table.js";
import { whole } from "./units.js";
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
  /** @type {import("./list.js").Column<Summary>[]} */
  const columns = [
    {
      title: "Table",
      order: (it) => it.name,
      cell: ({ name }) => link(name, address("tables", { name }), "name"),
      className: "title",
    },
    { title: "Kind", order: (it) => it.kind, cell: (it) => it.kind },
    { title: "Key", order: (it) => it.key.join(), cell: (it) => it.key.join(", ") },
    {
      title: "Rows",
      order: (it) => it.rows ?? -1,
      cell: (it) => it.rows !== null && whole(it.rows),
      className: "number",
    },
  ];
  const list = new List(parameters, { noun: "table", columns, sort: "Table", text: (it) => `${it.name} ${it.kind}` });
  const problem = keepFresh(leaving, async (signal) => list.show(await readSummaries(signal)));
  const create = isAdmin() && button("New table", openNewTable, "main");
  return [bar(html("h1", {}, "Tables"), list.searchField, create), problem, list.element];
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

// The list of streams and views, each of which leads on to a query or a rule.

import { call, get } from "./api.js";
import { Notice, address, ask, bar, button, hint, html, keepFresh, link } from "./dom.js";
import { ruleLink } from "./health.js";
import { List } from "./list.js";
import { newStreamPage } from "./new-stream.js";
import { isAdmin } from "./session.js";
import { highlighted, sqlName } from "./sql-text.js";
import { whole } from "./units.js";

/** @typedef {import("./completion.js").Relation} Relation */

const MAX_RULES_SHOWN = 3;
const REFRESH_MS = 2000;

/** @type {import("./main.js").Page} */
export function streamsPage(parameters, leaving) {
  if (parameters.has("topic")) return newStreamPage(parameters, leaving);
  const notice = new Notice();
  const refresh = async (/** @type {AbortSignal} */ signal) => {
    /** @type {Relation[]} */
    const relations = await get("overview/relations", signal);
    list.show(relations.filter(({ kind }) => kind !== "table"));
  };
  const drop = (/** @type {Relation} */ { name, kind }) =>
    notice.attempt(async () => {
      const cost = hint("Its definition is deleted, and any rows that it holds.");
      if (!(await ask(`Drop the ${kind} ${name}?`, [cost], `Drop the ${kind}`))) return;
      await call("DELETE", `${kind}s/${encodeURIComponent(name)}`);
      await refresh(leaving);
    });
  /** @type {import("./list.js").Column<Relation>[]} */
  const columns = [
    { title: "Stream", order: (it) => it.name, cell: nameWithStatement, className: "title" },
    { title: "Type", order: typeOf, cell: typeOf, className: "word" },
    { title: "Rules", order: (it) => it.rules.length, cell: (it) => whole(it.rules.length), className: "number" },
    { title: "", cell: (it) => commands(it, drop) },
  ];
  const list = new List(parameters, {
    noun: "stream",
    columns,
    sort: "Stream",
    text: (it) => `${it.sql} ${typeOf(it)}`,
  });
  const create = isAdmin() && link("New stream", address("streams", { topic: "" }), "button main");
  const problem = keepFresh(leaving, refresh, REFRESH_MS);
  return [bar(html("h1", {}, "Streams"), list.searchField, create), problem, notice.element, list.element];
}

/** @param {Relation} relation */
const typeOf = ({ kind, connector }) => (kind === "view" ? kind : connector);

/** @param {Relation} relation */
function nameWithStatement({ name, sql, file, rules }) {
  const owner = file && html("span", { className: "faint" }, ` from ${file}`);
  const statement = html("p", { className: "code hint" }, ...highlighted(sql.trim()));
  return html("div", {}, html("strong", { className: "name" }, name), owner, statement, readers(rules));
}

/** @param {string[]} rules */
function readers(rules) {
  const others = rules.length - MAX_RULES_SHOWN;
  const links = rules.slice(0, MAX_RULES_SHOWN).map(ruleLink);
  return (
    links.length > 0 &&
    html("div", { className: "words hint" }, "Read by", ...links, others > 0 && `and ${whole(others)} more`)
  );
}

/**
 * @param {Relation} relation
 * @param {(relation: Relation) => unknown} drop
 */
function commands(relation, drop) {
  const sql = `SELECT * FROM ${sqlName(relation.name)}`;
  const canBeDropped = isAdmin() && !relation.file && relation.rules.length === 0;
  return html(
    "div",
    { className: "commands" },
    canBeDropped && button("Drop", () => drop(relation), "bad"),
    link("Query", address("sql", { sql, run: "yes" }), "button"),
    isAdmin() && link("New rule", address("edit", { sql }), "button"),
  );
}

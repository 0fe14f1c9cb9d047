// Shows the page that the address names.

import { editorPage } from "./editor.js";
import { flowPage } from "./flow.js";
import { rulesPage } from "./rules.js";
import { tablesPage } from "./tables.js";
import { topicsPage } from "./topics.js";

/**
 * A page's requests and timers end when `leaving` is aborted.
 * @typedef {(parameters: URLSearchParams, leaving: AbortSignal) => Node[]} Page
 */

const PAGES = new Map([
  ["#/flow", flowPage],
  ["#/rules", rulesPage],
  ["#/sql", editorPage],
  ["#/tables", tablesPage],
  ["#/topics", topicsPage],
]);

let visit = new AbortController();

function show() {
  visit.abort();
  visit = new AbortController();
  const [asked = "", query] = location.hash.split("?");
  const name = PAGES.has(asked) ? asked : "#/flow";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === name ? "page" : null;
  }
  const page = PAGES.get(name) ?? flowPage;
  document.querySelector("main")?.replaceChildren(...page(new URLSearchParams(query), visit.signal));
}

addEventListener("hashchange", show);
show();

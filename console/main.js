// Shows the page that the address names.

import { clientsPage } from "./clients.js";
import { watchContact } from "./contact.js";
import { Notice, button } from "./dom.js";
import { flowPage } from "./flow.js";
import { here } from "./location.js";
import { overviewPage } from "./overview.js";
import { queryPage } from "./query.js";
import { ruleEditorPage } from "./rule-editor.js";
import { rulesPage } from "./rules.js";
import { startSession } from "./session.js";
import { streamsPage } from "./streams.js";
import { tablesPage } from "./tables.js";
import { topicsPage } from "./topics.js";

/**
 * A page's requests and timers end when `leaving` is aborted.
 * @typedef {(parameters: URLSearchParams, leaving: AbortSignal) => Node[]} Page
 */

const PAGES = new Map([
  ["overview", overviewPage],
  ["flow", flowPage],
  ["rules", rulesPage],
  ["edit", ruleEditorPage],
  ["streams", streamsPage],
  ["sql", queryPage],
  ["tables", tablesPage],
  ["topics", topicsPage],
  ["clients", clientsPage],
]);

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
let visit = new AbortController();

function show() {
  visit.abort();
  visit = new AbortController();
  const { page, parameters } = here();
  const name = PAGES.has(page) ? page : "overview";
  const section = name === "edit" ? "rules" : name;
  for (const link of document.querySelectorAll("nav[aria-label=Pages] a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${section}` ? "page" : null;
  }
  document.querySelectorAll("dialog:not(.sign-in)").forEach((dialog) => dialog.remove());
  main.replaceChildren(...(PAGES.get(name) ?? overviewPage)(parameters, visit.signal));
}

const failure = new Notice();
watchContact(/** @type {Element} */ (document.querySelector("#contact")));
await failure.attempt(async () => {
  await startSession(show);
  addEventListener("hashchange", () => {
    show();
    // The keyboard goes on from the new page, and not from a link that is gone.
    if (document.activeElement === document.body) main.focus({ preventScroll: true });
  });
  show();
});
if (failure.element.hasChildNodes()) {
  const again = button("Start again", () => {
    sessionStorage.clear();
    location.reload();
  });
  main.replaceChildren(failure.element, again);
}

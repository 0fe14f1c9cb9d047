// The clients that are connected to the built-in broker.

import { ApiError, get } from "./api.js";
import { address, bar, fill, hint, html, keepFresh, link, live } from "./dom.js";
import { List } from "./list.js";
import { whole } from "./units.js";
import { timeOf } from "./values.js";

/**
 * @typedef {{clientId: string, user: string | null, address: string, transport: string, protocol: string,
 *   connectedAt: number, subscriptions: string[], subscriptionCount: number, queued: number}} Client
 */

const MAX_SUBSCRIPTIONS_SHOWN = 5;

/** @type {import("./list.js").Column<Client>[]} */
const COLUMNS = [
  { title: "Client", order: (it) => it.clientId, cell: (it) => html("strong", {}, it.clientId), className: "title" },
  { title: "User", order: (it) => it.user ?? "", cell: (it) => it.user },
  { title: "Address", order: (it) => it.address, cell: (it) => it.address, className: "word" },
  { title: "Link", order: linkOf, cell: linkOf, className: "word" },
  { title: "Since", order: (it) => it.connectedAt, cell: (it) => timeOf(it.connectedAt), className: "word" },
  { title: "Subscriptions", order: (it) => it.subscriptionCount, cell: subscriptions },
  { title: "Queued", order: (it) => it.queued, cell: (it) => live(whole(it.queued)), className: "number" },
];

/** @type {import("./main.js").Page} */
export function clientsPage(parameters, leaving) {
  const text = (/** @type {Client} */ it) => [it.clientId, it.user, it.address, ...it.subscriptions].join(" ");
  const list = new List(parameters, { noun: "connected client", columns: COLUMNS, sort: "Client", text });
  const problem = keepFresh(leaving, async (signal) => {
    try {
      list.show(await get("clients", signal));
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 404)) throw error;
      fill(list.element, hint("This gateway uses an outside broker, and only that broker knows its clients."));
    }
  });
  return [bar(html("h1", {}, "Clients"), list.searchField), problem, list.element];
}

/** @param {Client} client */
function linkOf({ protocol, transport }) {
  return `MQTT ${protocol}, ${transport.toUpperCase()}`;
}

/** @param {Client} client */
function subscriptions({ subscriptions, subscriptionCount }) {
  const shown = subscriptions.slice(0, MAX_SUBSCRIPTIONS_SHOWN);
  const links = shown.map((filter) => link(filter, address("topics", { filter, kind: "mqtt" })));
  const others = subscriptionCount - shown.length;
  return links.length > 0 && html("div", { className: "words" }, ...links, others > 0 && `and ${whole(others)} more`);
}

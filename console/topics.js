// The topics that have traffic, and a watch on some of them.

import { get } from "./api.js";
import { address, choice, field, fill, form, hint, html, keepFresh, panel, table } from "./dom.js";
import { counted, shown, timeOf } from "./values.js";
import { Watcher } from "./watcher.js";

/**
 * @typedef {{kind: string, topic: string, messages: number, lastSeen: number}} Traffic
 * @typedef {{kind: string, topic: string, time: number, payload?: unknown, text?: string, base64?: string}} Message
 */

const MOST_SHOWN = 100;
const BOTH = "both";

/** @type {import("./main.js").Page} */
export function topicsPage(parameters, leaving) {
  const filter = html("input", { value: parameters.get("filter") ?? "#", required: true, className: "wide" });
  const kind = Object.assign(choice([BOTH, "mqtt", "memory"]), { value: parameters.get("kind") ?? BOTH });
  const [watcher, list] = [new Watcher("message", leaving), html("div")];
  const watch = () => {
    const selection = new URLSearchParams({ filter: filter.value, kind: kind.value === BOTH ? "" : kind.value });
    watcher.start(`topics/watch?${selection}`, undefined, rowOf);
  };
  if (parameters.has("filter")) watch();
  const problem = keepFresh(leaving, async () => fill(list, ...listed((await get("topics")).topics)));
  const controls = [field("Filter", filter), field("Kind", kind), html("button", { className: "main" }, "Watch")];
  const messages = panel("Messages", watcher.notice.element, watcher.results);
  watcher.results.append(hint("Choose a topic, or type a filter and press Watch."));
  return [
    form(watch, html("h1", {}, "Topics"), ...controls, watcher.stopButton),
    problem,
    html("div", { className: "columns" }, panel("With traffic", list), messages),
  ];
}

/** @param {Message} message */
function rowOf({ time, kind, topic, payload, text, base64 }) {
  const content = base64 === undefined ? (text ?? shown(payload)) : `base64: ${base64}`;
  return { Time: timeOf(time), Kind: kind, Topic: topic, Payload: content };
}

/** @param {Traffic[]} topics */
function listed(topics) {
  if (topics.length === 0) return [hint("Nothing has been published since the server started.")];
  const rows = topics
    .slice(0, MOST_SHOWN)
    .map(({ kind, topic, messages, lastSeen }) => [
      html("a", { href: address("topics", { filter: topic, kind }) }, topic),
      kind,
      messages.toLocaleString("en"),
      timeOf(lastSeen),
    ]);
  const more = topics.length - rows.length;
  return [table(["Topic", "Kind", "Messages", "Last seen"], rows), more > 0 && hint(`${counted(more, "more topic")}.`)];
}

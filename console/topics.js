// The topics that have traffic, and a watch on some of them.

import { get } from "./api.js";
import { address, choice, field, fill, form, hint, html, keepFresh, panel, table } from "./dom.js";
import { remember } from "./location.js";
import { MessageList } from "./messages.js";
import { Pager } from "./pager.js";
import { Feed } from "./results.js";
import { isAdmin } from "./session.js";
import { counted, timeOf } from "./values.js";
import { Watcher } from "./watcher.js";

/** @typedef {{kind: string, topic: string, server?: string, messages: number, lastSeen: number}} Traffic */

const BOTH = "both";
const EVERYTHING = "#";
const WHOLE_TOPICS = "This is only a part of the listed topics, so it watches none of them. Choose one, or use + or #.";

/**
 * The parameter `filter` is what is watched, and `find` what narrows the list, where the two differ.
 * @type {import("./main.js").Page}
 */
export function topicsPage(parameters, leaving) {
  const value = parameters.get("find") ?? parameters.get("filter") ?? EVERYTHING;
  const filter = html("input", { value, className: "wide", placeholder: "plant/+/readings, or any text" });
  Object.assign(filter, { spellcheck: false, autocapitalize: "off" });
  const kind = Object.assign(choice([BOTH, "mqtt", "memory"]), { value: parameters.get("kind") ?? BOTH });
  const typed = () => filter.value || EVERYTHING;
  const watcher = new Watcher("message", leaving);
  watcher.makeView = () => new Feed("message", new MessageList());
  const heading = html("div", { className: "grid-foot" });
  const messages = panel("Messages", heading, watcher.notice.element, watcher.results);
  /** @type {(topics: string, kind: string) => void} */
  const watch = (topics, kind) => {
    remember({ filter: topics, find: typed() });
    const selection = new URLSearchParams({ filter: topics, kind: kind === BOTH ? "" : kind, raw: "true" });
    const link = streamLink({ topic: topics, kind: kind === BOTH ? "mqtt" : kind });
    heading.replaceChildren(
      html("span", {}, "On ", html("code", {}, topics), list.hasOnlyAsPart(topics) && hint(WHOLE_TOPICS)),
      html("span", { className: "commands" }, link, watcher.stopButton),
    );
    watcher.start(`topics/watch?${selection}`);
  };
  const list = new TopicList((topic, kind) => {
    watch(topic, kind);
    messages.scrollIntoView({ block: "nearest" });
  });
  filter.oninput = kind.onchange = () => {
    remember({ find: typed(), kind: kind.value === BOTH ? "" : kind.value });
    list.narrow(typed(), kind.value);
  };
  list.narrow(typed(), kind.value);
  watcher.results.append(hint("Choose a topic, or type a filter and press Watch."));
  const watched = parameters.get("filter");
  if (watched) watch(watched, kind.value);
  const problem = keepFresh(leaving, async (signal) => list.update(await get("topics", signal)));
  const controls = [field("Filter", filter), field("Kind", kind), html("button", { className: "main" }, "Watch")];
  return [
    form(() => watch(typed(), kind.value), html("h1", {}, "Topics"), ...controls),
    problem,
    html("div", { className: "topics" }, panel("With traffic", list.element), messages),
  ];
}

/** @param {{topic: string, kind: string, server?: string}} traffic */
function streamLink({ topic, kind, server }) {
  const href = address("streams", { topic, kind, ...(server && { server }) });
  return isAdmin() && html("a", { href, className: "make-stream" }, "Make a stream");
}

/**
 * A filter with wildcards matches as in MQTT. Any other text is looked for within the topic, in any case.
 * @param {string} filter
 * @param {string} topic
 */
function matches(filter, topic) {
  const wanted = filter.split("/");
  if (!wanted.includes("+") && !wanted.includes("#")) return topic.toLowerCase().includes(filter.toLowerCase());
  const levels = topic.split("/");
  const isOpen = wanted.at(-1) === "#";
  if (isOpen) wanted.pop();
  const fits = isOpen ? levels.length >= wanted.length : levels.length === wanted.length;
  return fits && wanted.every((level, at) => level === "+" || level === levels[at]);
}

/** The topics that match a filter, a page at a time. */
class TopicList {
  /** @type {{topics: Traffic[], unlisted: number} | undefined} */
  #traffic;
  #filter = EVERYTHING;
  #kind = BOTH;
  #content = html("div", { className: "topic-list" });
  #pager = new Pager("topic", () => this.#draw());
  element = html("div", {}, this.#content, this.#pager.element);

  /** @param {(topic: string, kind: string) => void} watch */
  constructor(watch) {
    // A topic is watched in place, so that the list stays as it is. Its address is for opening it in another tab.
    this.#content.onclick = (event) => {
      const link = event.target instanceof Element ? event.target.closest("a.watch") : null;
      if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      const wanted = new URLSearchParams(link.getAttribute("href")?.split("?")[1]);
      watch(wanted.get("filter") ?? EVERYTHING, wanted.get("kind") ?? BOTH);
    };
  }

  /** @param {{topics: Traffic[], unlisted: number}} traffic */
  update(traffic) {
    this.#traffic = traffic;
    this.#draw();
  }

  /**
   * @param {string} filter
   * @param {string} kind
   */
  narrow(filter, kind) {
    this.#filter = filter;
    this.#kind = kind;
    this.#pager.offset = 0;
    this.#draw();
  }

  /**
   * Whether the text finds topics in the list, of which a watch on it would see none.
   * @param {string} text
   */
  hasOnlyAsPart(text) {
    const names = (this.#traffic?.topics ?? []).map(({ topic }) => topic);
    return !/[+#]/.test(text) && !names.includes(text) && names.some((name) => matches(text, name));
  }

  #draw() {
    if (!this.#traffic) return;
    const { topics, unlisted } = this.#traffic;
    const found = topics.filter(({ kind, topic }) => [BOTH, kind].includes(this.#kind) && matches(this.#filter, topic));
    const rows = this.#pager.slice(found).map(rowOf);
    const none =
      topics.length > 0
        ? `None of the ${counted(topics.length, "topic")} matches.`
        : "No messages have come since the server started. Of an outside broker, only what is read or watched is listed.";
    const overflow = `${counted(unlisted, "message")} came on topics that the server has no room to list. Watch shows them.`;
    this.#pager.element.hidden = found.length === 0;
    const headings = ["Topic", "Messages", "Last seen", ""];
    fill(this.#content, rows.length > 0 ? table(headings, rows) : hint(none), unlisted > 0 && hint(overflow));
  }
}

/** @param {Traffic} traffic */
function rowOf(traffic) {
  const { kind, topic, server, messages, lastSeen } = traffic;
  const link = html("a", { href: address("topics", { filter: topic, kind }), className: "watch" }, topic);
  const place = server ?? (kind === "memory" && kind);
  const name = html("span", {}, link, place && html("span", { className: "badge" }, place));
  return [name, messages.toLocaleString("en"), timeOf(lastSeen), streamLink(traffic)];
}

// Makes a stream of a topic, beside the messages that come on it, and leads on to its first rule.

import { events, get, runSql } from "./api.js";
import { seenColumns } from "./completion.js";
import { Notice, address, bar, button, choice, fill, hint, html, panel, stacked, table } from "./dom.js";
import { cell } from "./grid.js";
import { PropertyForm } from "./properties.js";
import { isObject } from "./rule-json.js";
import { isAdmin } from "./session.js";
import { highlighted, sqlName } from "./sql-text.js";
import { literal, parse } from "./values.js";

/**
 * @typedef {import("./properties.js").Connector} Connector
 * @typedef {{kind: string, topic: string, server?: string}} Traffic
 * @typedef {{topic: string, payload?: unknown, text?: string, base64?: string}} Message
 */

/** The types whose topics can be watched before a stream reads them. */
const WATCHABLE = ["mqtt", "memory"];
const FORMATS = ["json", "auto", "delimited", "urlencoded", "binary", "cbor", "msgpack"];
const SAMPLE_COUNT = 5;
const MAX_SUGGESTED_TOPICS = 200;
const MAX_SELECTED_COLUMNS = 12;
const TYPING_PAUSE_MS = 500;

/** @type {import("./main.js").Page} */
export function newStreamPage(parameters, leaving) {
  const heading = bar(html("h1", {}, "New stream"));
  if (!isAdmin()) return [heading, hint("It takes an admin token to make a stream.")];
  const notice = new Notice();
  const content = html("div");
  notice.attempt(async () => {
    const paths = ["overview/connectors", "topics", "overview/relations"];
    const [connectors, { topics }, relations] = await Promise.all(paths.map((path) => get(path, leaving)));
    const taken = relations.map((/** @type {{name: string}} */ relation) => relation.name);
    if (await isDefaultBroker(parameters.get("server"), topics)) parameters.delete("server");
    content.append(new StreamForm(parameters, { connectors, topics, taken, leaving }).element);
  });
  return [heading, notice.element, content];
}

/**
 * A stream on the gateway's own broker must not name it, or it would not follow when that changes.
 * @param {string | null} server
 * @param {Traffic[]} topics
 */
async function isDefaultBroker(server, topics) {
  if (!server || topics.some((topic) => topic.kind === "mqtt" && topic.server !== server)) return false;
  const hasBuiltIn = await get("broker").then(Boolean, () => false);
  return !hasBuiltIn;
}

class StreamForm {
  #topic = html("input", { spellcheck: false, autocapitalize: "off", placeholder: "sensors/+/readings" });
  #name = html("input", { spellcheck: false, autocapitalize: "off" });
  #format = choice(FORMATS);
  #wider = html("div", { className: "bar" });
  #settings = html("div");
  /** @type {string | null} the outside broker on which the topic was found */
  #watchedServer = null;
  #wasOnOtherBroker = false;
  #statement = html("pre", { className: "code block" });
  #notice = new Notice();
  #properties = new PropertyForm([], {}, []);
  /** The controls that the user has set, and that guesses therefore leave alone. */
  #chosen = new Set();
  #type;
  #sources;
  #taken;
  #sampler;
  element;

  /**
   * @param {URLSearchParams} parameters
   * @param {{connectors: Connector[], topics: Traffic[], taken: string[], leaving: AbortSignal}} context
   */
  constructor(parameters, { connectors, topics, taken, leaving }) {
    this.#sources = connectors.filter(({ source }) => source);
    this.#taken = taken;
    this.#sampler = new Sampler(leaving, () => this.#draw());
    this.#type = choice(this.#sources.map(({ name }) => name).sort());
    this.#type.value = parameters.get("kind") === "memory" ? "memory" : "mqtt";
    this.#topic.value = parameters.get("topic") ?? "";
    const known = topics.slice(0, MAX_SUGGESTED_TOPICS).map(({ topic }) => html("option", { value: topic }));
    this.#topic.setAttribute("list", "known-topics");

    const fields = html(
      "div",
      { className: "fields" },
      html(
        "div",
        { className: "full" },
        stacked(
          "Topic",
          this.#topic,
          "`+` is any one level, and `#` all that follow. For other types, a file, path or table",
        ),
        this.#wider,
      ),
      stacked("Name", this.#name, "What SQL calls it"),
      stacked("Type", this.#type, "Where the rows come from"),
      stacked("Format", this.#format, "`auto` also reads bare values, such as 21.5"),
    );
    const commands = bar(
      button("Create, and write a rule", () => this.#create("edit"), "main"),
      button("Create, and query it", () => this.#create("sql")),
    );
    const suggestions = html("datalist", { id: "known-topics" }, ...known);
    const form = html(
      "section",
      {},
      fields,
      suggestions,
      this.#settings,
      this.#statement,
      this.#notice.element,
      commands,
    );
    this.element = html("div", { className: "columns editor" }, form, panel("What comes on it", this.#sampler.element));

    form.oninput = ({ target }) => {
      this.#chosen.add(target);
      this.#notice.say("");
      if (target === this.#type) this.#showSettings({});
      if (target === this.#topic || target === this.#type || this.#isOnOtherBroker() !== this.#wasOnOtherBroker) {
        this.#sample();
      }
      this.#draw();
    };
    const server = parameters.get("server");
    this.#watchedServer = server;
    this.#showSettings(server ? { server } : {});
    this.#sample();
  }

  /** @param {import("./rule-json.js").Values} values */
  #showSettings(values) {
    const connector = this.#sources.find(({ name }) => name === this.#type.value);
    const fields = connector?.source ?? [];
    this.#properties = new PropertyForm(fields, values, connector?.main ?? []);
    this.#settings.replaceChildren(...(fields.length > 0 ? [this.#properties.element] : []));
  }

  #sample() {
    this.#wasOnOtherBroker = this.#isOnOtherBroker();
    this.#sampler.follow(this.#wasOnOtherBroker ? "" : this.#type.value, this.#topic.value.trim());
  }

  /** Whether the form names a broker that a watch would not look at. */
  #isOnOtherBroker() {
    const { server } = this.#properties.values();
    return server !== undefined && server !== this.#watchedServer;
  }

  #draw() {
    const topic = this.#topic.value.trim();
    if (!this.#chosen.has(this.#name)) this.#name.value = nameFor(topic, this.#taken);
    if (!this.#chosen.has(this.#format)) this.#format.value = this.#sampler.format();
    const widen = (/** @type {string} */ filter) =>
      button(
        filter,
        () => {
          this.#topic.value = filter;
          this.#topic.focus();
          this.#sample();
        },
        "small",
      );
    const wider = WATCHABLE.includes(this.#type.value) ? widerFilters(topic).map(widen) : [];
    fill(this.#wider, wider.length > 0 && html("span", { className: "faint" }, "Or all of"), ...wider);
    // A password is not shown.
    const settings = JSON.stringify(this.#properties.values(), (name, value) =>
      this.#isSecret(name) ? "[HIDDEN]" : value,
    );
    fill(this.#statement, ...highlighted(this.#sql(settings)));
  }

  /** @param {string} property */
  #isSecret(property) {
    return this.#sources.some(({ source }) => source?.some(({ name, secret }) => secret && name === property));
  }

  /** @param {string} settings as JSON */
  #sql(settings) {
    const options = Object.entries({
      DATASOURCE: this.#topic.value.trim(),
      TYPE: this.#type.value === "mqtt" ? "" : this.#type.value,
      FORMAT: this.#format.value === "json" ? "" : this.#format.value,
      EXTRA: settings === "{}" ? "" : settings,
    });
    const written = options
      .filter(([name, value]) => value || name === "DATASOURCE")
      .map(([name, value]) => `${name}=${literal(value)}`);
    return `CREATE STREAM ${sqlName(this.#cleanName())} ()\nWITH (${written.join(", ")})`;
  }

  #cleanName() {
    return this.#name.value.trim().replaceAll("`", "");
  }

  /** @param {"edit" | "sql"} nextPage */
  #create(nextPage) {
    return this.#notice.attempt(async () => {
      if (WATCHABLE.includes(this.#type.value) && this.#topic.value.trim() === "") throw new Error("Give a topic.");
      await runSql(this.#sql(JSON.stringify(this.#properties.values())));
      const columns = this.#sampler.columns().filter((column) => !column.includes("`"));
      if (columns.length > 0) seenColumns.set(this.#cleanName(), columns);
      const selected =
        columns.length > 0 && columns.length <= MAX_SELECTED_COLUMNS ? columns.map(sqlName).join(", ") : "*";
      const sql = `SELECT ${selected}\nFROM ${sqlName(this.#cleanName())}`;
      location.hash = address(nextPage, { sql, ...(nextPage === "sql" && { run: "yes" }) });
    });
  }
}

/** Shows the first few messages on a topic, and says what they hold. */
class Sampler {
  #notice = new Notice();
  #list = html("div");
  element = html("div", {}, this.#notice.element, this.#list);
  /** @type {Message[]} */
  #messages = [];
  #running = new AbortController();
  #leaving;
  #onChange;

  /**
   * @param {AbortSignal} leaving
   * @param {() => void} onChange
   */
  constructor(leaving, onChange) {
    this.#leaving = leaving;
    this.#onChange = onChange;
  }

  /**
   * @param {string} kind
   * @param {string} filter
   */
  async follow(kind, filter) {
    this.#running.abort();
    this.#running = new AbortController();
    const signal = AbortSignal.any([this.#leaving, this.#running.signal]);
    this.#messages = [];
    this.#notice.say("");
    this.#onChange();
    if (!WATCHABLE.includes(kind)) return fill(this.#list, hint("Create the stream and query it to see its rows."));
    if (filter === "") return fill(this.#list, hint("Type a topic, or choose one that has traffic."));
    fill(this.#list, hint("Waiting for a message. The stream can be made without one."));
    await new Promise((resolve) => setTimeout(resolve, TYPING_PAUSE_MS));
    if (signal.aborted) return;
    await this.#notice.attempt(async () => {
      for await (const event of events(`topics/watch?${new URLSearchParams({ filter, kind })}`, undefined, signal)) {
        if (event.name !== "message") continue;
        this.#messages.push(event.data);
        const rows = this.#messages.map(({ topic, payload, text, base64 }) => [
          topic,
          base64 ? "binary" : cell(payload ?? text),
        ]);
        fill(this.#list, table(["Topic", "Payload"], rows));
        this.#onChange();
        if (this.#messages.length === SAMPLE_COUNT) return;
      }
    });
  }

  format() {
    if (this.#messages.some(({ base64 }) => base64)) return "binary";
    return this.#messages.every((message) => rowsIn(message).length > 0) ? "json" : "auto";
  }

  columns() {
    if (this.format() === "binary") return [];
    const names = (/** @type {Message} */ message) =>
      rowsIn(message).length > 0 ? rowsIn(message).flatMap(Object.keys) : ["value"];
    return [...new Set(this.#messages.flatMap(names))];
  }
}

/** @param {Message} message */
function rowsIn({ payload, text = "" }) {
  try {
    return [payload ?? parse(text)].flat().filter(isObject);
  } catch {
    return [];
  }
}

/**
 * A free name, from the last level of the topic that is a word.
 * @param {string} topic
 * @param {string[]} taken
 */
function nameFor(topic, taken) {
  const word = topic.split("/").findLast((level) => /^[A-Za-z][A-Za-z_-]*$/.test(level)) ?? "readings";
  const name = word.replaceAll("-", "_");
  let free = name;
  for (let number = 2; taken.includes(free); number++) free = `${name}_${number}`;
  return free;
}

/**
 * The topic with each of its later levels as a wildcard in turn.
 * @param {string} topic
 */
function widerFilters(topic) {
  const levels = topic.split("/");
  if (/[+#]/.test(topic) || levels.length < 2) return [];
  return [...levels.slice(1).map((_, index) => levels.with(index + 1, "+").join("/")), `${levels[0]}/#`];
}

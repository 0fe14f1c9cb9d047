// The SQL editor. A query on a stream runs live, and can be saved as a rule.

import { call, runSql } from "./api.js";
import { Notice, address, button, choice, field, form, html, panel } from "./dom.js";
import { grid } from "./grid.js";
import { counted } from "./values.js";
import { Watcher } from "./watcher.js";

const DRAFT_KEY = "brooklet-sql";
const EXAMPLE = "SELECT * FROM readings WHERE temperature > 30";
const COMMENTS = /--.*|\/\*[^]*?\*\//g;

/** @type {import("./main.js").Page} */
export function editorPage(parameters, leaving) {
  const value = parameters.get("sql") ?? sessionStorage.getItem(DRAFT_KEY) ?? "";
  const text = html("textarea", { value, rows: 6, spellcheck: false, ariaLabel: "SQL", placeholder: EXAMPLE });
  const isEventTime = html("input", { type: "checkbox" });
  const query = () => ({ sql: text.value, options: isEventTime.checked ? { isEventTime: true } : {} });
  const watcher = new Watcher("row", leaving);
  const run = () => {
    const isQuery = /^\s*select\b/i.test(text.value.replace(COMMENTS, ""));
    return isQuery ? watcher.start("sql/live", query()) : runStatements(text.value, watcher);
  };
  text.oninput = () => sessionStorage.setItem(DRAFT_KEY, text.value);
  text.onkeydown = (event) => (event.key === "Enter" && (event.ctrlKey || event.metaKey) ? run() : undefined);
  const runButton = Object.assign(button("Run", run, "main"), { title: "Ctrl+Enter" });
  const commands = html("div", { className: "bar" }, runButton, watcher.stopButton, field("Event time", isEventTime));
  return [
    html("div", { className: "bar" }, html("h1", {}, "SQL")),
    html("section", {}, text, commands),
    panel("Keep it running", ...ruleForm(query)),
    watcher.notice.element,
    watcher.results,
  ];
}

/**
 * @param {string} sql
 * @param {Watcher} watcher
 */
function runStatements(sql, watcher) {
  watcher.stop();
  watcher.results.replaceChildren();
  return watcher.notice.attempt(async () => {
    const last = await runSql(sql);
    const outcomes = [...(last.earlier ?? []), last];
    watcher.results.replaceChildren(...outcomes.flatMap(({ rows }) => (rows ? [grid(rows)] : [])));
    const lines = outcomes.map(({ message, changed }) =>
      changed === undefined ? message : `${counted(changed, "row")} changed.`,
    );
    return lines.filter(Boolean).join("\n");
  });
}

/** @param {() => {sql: string, options: object}} query */
function ruleForm(query) {
  const [id, topic] = [html("input", { required: true }), html("input", { required: true, placeholder: "alerts/hot" })];
  const [sink, notice] = [choice(["mqtt", "memory", "log"]), new Notice()];
  const topicField = field("Topic", topic);
  sink.onchange = () => {
    topicField.hidden = topic.disabled = sink.value === "log";
  };
  const save = () =>
    notice.attempt(async () => {
      const properties = { sendSingle: true, ...(!topic.disabled && { topic: topic.value }) };
      await call("POST", "rules", { id: id.value, ...query(), actions: [{ [sink.value]: properties }] });
      location.hash = address("rules", { id: id.value });
    });
  const fields = [field("Rule id", id), field("Send to", sink), topicField];
  return [notice.element, form(save, ...fields, html("button", {}, "Save as a rule"))];
}

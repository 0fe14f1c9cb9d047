// The page on which a rule is written or edited, tried and saved.

import { call, get } from "./api.js";
import { Backtest } from "./backtest.js";
import { Notice, address, ask, bar, button, callout, copyButton, field, fill, hint, html, link, panel } from "./dom.js";
import { sentence } from "./health.js";
import { QueryView } from "./query-view.js";
import { Checker } from "./rule-check.js";
import { JsonForm, NEW_ACTION, RuleForm } from "./rule-form.js";
import { membersOf, textOf } from "./rule-json.js";
import { isAdmin } from "./session.js";

/**
 * @typedef {object} Subject what is edited
 * @property {string | null} id null for a new rule
 * @property {string} text the JSON that the edit starts from
 * @property {string} [file] the rule file that owns it
 * @property {import("./properties.js").Connector[]} connectors
 * @property {import("./rule-form.js").RuleFields} fields
 */

/** The id under which a new rule is checked and tried until it has one. */
const UNNAMED = "unnamed-rule";
const DRAFT_KEY = "brooklet-rule-draft";
/** The options that a query takes when it is only tried. */
const QUERY_OPTIONS =
  /^(isEventTime|lateTolerance|idleTimeout|maxFuture|maxGap|stateTtl|joinRowEncoding|sendNilField|sendMetaToSink)$/i;

/** @type {import("./main.js").Page} */
export function ruleEditorPage(parameters, leaving) {
  const id = parameters.get("id");
  const heading = bar(html("h1", {}, id === null ? "New rule" : `Edit ${id}`));
  if (!isAdmin()) return [heading, hint("It takes an admin token to write rules.")];
  const notice = new Notice();
  const content = html("div");
  notice.attempt(async () => {
    const [connectors, fields, subject] = await Promise.all([
      get("overview/connectors", leaving),
      get("overview/rule-fields", leaving),
      id === null ? newRule(parameters) : storedRule(id, leaving),
    ]);
    content.append(new Editor({ ...subject, connectors, fields }, leaving).element);
  });
  return [heading, notice.element, content];
}

/** @param {string} id */
const pathOf = (id) => `rules/${encodeURIComponent(id)}`;

/** @param {URLSearchParams} parameters */
function newRule(parameters) {
  const options = parameters.has("eventTime") ? { isEventTime: true } : {};
  return {
    id: null,
    text: textOf({ id: "", sql: parameters.get("sql") ?? "", actions: [NEW_ACTION], options, others: {} }),
  };
}

/**
 * @param {string} id
 * @param {AbortSignal} leaving
 */
async function storedRule(id, leaving) {
  const [text, { file }] = await Promise.all([
    call("GET", pathOf(id), undefined, leaving),
    get(`${pathOf(id)}/status`, leaving),
  ]);
  return { id, text, file };
}

/** @param {string} id */
async function faultOfNewId(id) {
  if (id === "") return "Give the rule an id.";
  /** @type {{id: string}[]} */
  const rules = await get("rules");
  return rules.some((rule) => rule.id === id) && `There is a rule ${id} already. Choose another id, or edit that one.`;
}

class Editor {
  #notice = new Notice();
  #fileText = html("pre", { className: "code block", tabIndex: 0 });
  #backtest = new Backtest(() => this.#soundRule());
  #hasReachedActions = false;
  #trialRemark = html("div");
  /** @type {string | undefined} the JSON of the query that was last tried */
  #tried;
  #subject;
  #trial;
  #form;
  #checker;
  element;

  /**
   * @param {Subject} subject
   * @param {AbortSignal} leaving
   */
  constructor(subject, leaving) {
    this.#subject = subject;
    const isNew = subject.id === null;
    const draft = this.#storedDraft();
    const members = membersOf(draft ?? subject.text);
    this.#trial = new QueryView(leaving);
    this.#form = members
      ? new RuleForm(members, { ...subject, isNew, leaving, run: () => this.#try() })
      : new JsonForm(draft ?? subject.text);
    this.#checker = new Checker({
      isNew,
      text: () => this.#textToCheck(),
      showFault: (fault) => this.#form.showFault(fault),
      isPremature: ({ path }) => path[0] === "actions" && isNew && !this.#hasReachedActions,
      warningsFor: async (columns) =>
        this.#form instanceof RuleForm ? this.#form.sql.vocabulary.warningsFor(columns) : [],
    });

    // A property is checked only once it is complete, since the server learns each password that it is sent.
    this.#form.element.onchange = (event) => {
      this.#hasReachedActions ||= event.target instanceof Element && event.target.closest(".action") !== null;
      if (!this.#isInQuery(event)) this.#checker.checkSoon();
      if (event.target === this.#form.element) this.#edited();
    };
    this.#form.element.oninput = (event) => {
      this.#edited();
      if (this.#isInQuery(event)) this.#checker.checkSoon();
    };
    leaving.addEventListener("abort", () => {
      this.#checker.stop();
      this.#backtest.clear();
    });

    const restored =
      draft &&
      callout(
        "",
        "These are your unsaved changes. ",
        button("Discard them", () => this.#discard(), "small"),
      );
    const side = html("div", {}, this.#savePanel(), this.#backtestPanel(), members && this.#trialPanel());
    this.element = html("div", {}, restored, html("div", { className: "columns editor" }, this.#form.element, side));
    fill(this.#fileText, this.#form.text());
    this.#checker.check();
  }

  #savePanel() {
    const { id, file } = this.#subject;
    const cancel = link("Cancel", id === null ? "#/rules" : address("rules", { id }), "button");
    cancel.onclick = () => sessionStorage.removeItem(DRAFT_KEY);
    const save = button(
      id === null ? "Create the rule" : "Save",
      () => this.#notice.attempt(() => this.#save()),
      "main",
    );
    if (!file) return panel("Before you save", this.#checker.element, this.#notice.element, bar(save, cancel));
    const hasMasks = this.#subject.text.includes("[HIDDEN]");
    return panel(
      "Text for the file",
      this.#checker.element,
      hint(
        "The file ",
        html("code", {}, file),
        " owns this rule. Put this in the rule’s place there, and it takes effect. Where the file has a variable outside a string, this has its value.",
      ),
      hasMasks && callout("warning", "Secrets are not shown. Where the text has [HIDDEN], keep what the file has."),
      this.#fileText,
      bar(
        copyButton(() => this.#form.text()),
        cancel,
      ),
    );
  }

  #trialPanel() {
    const commands = bar(
      button("Run", () => this.#try()),
      this.#trial.watcher.stopButton,
      field("Over", this.#trial.period),
    );
    this.#trial.period.onchange = () => this.#tried && this.#try();
    return panel("Try the query", commands, this.#trialRemark, this.#trial.element);
  }

  #backtestPanel() {
    const purpose = "Shows what this rule would have sent, beside the present one.";
    return panel("Compare with the past", hint(purpose), this.#backtest.element);
  }

  /** @param {Event} event */
  #isInQuery({ target }) {
    return this.#form instanceof RuleForm && target === this.#form.sql.control;
  }

  #edited() {
    const draft = { id: this.#subject.id, base: this.#subject.text, text: this.#form.text() };
    sessionStorage.setItem(DRAFT_KEY, JSON.stringify(draft));
    fill(this.#fileText, draft.text);
    this.#notice.say("");
    this.#backtest.clear();
    const isOutdated = this.#tried !== undefined && this.#tried !== JSON.stringify(this.#query());
    fill(this.#trialRemark, isOutdated && callout("warning", "This is the answer to an earlier query. Press Run."));
  }

  /** @returns {string | undefined} what was last typed, if it began from the same text */
  #storedDraft() {
    const draft = JSON.parse(sessionStorage.getItem(DRAFT_KEY) ?? "null");
    return draft?.id === this.#subject.id && draft.base === this.#subject.text ? draft.text : undefined;
  }

  #discard() {
    sessionStorage.removeItem(DRAFT_KEY);
    location.reload();
  }

  #id() {
    return this.#subject.id ?? (this.#form instanceof RuleForm ? this.#form.id.value.trim() : "");
  }

  #textToCheck() {
    if (this.#form instanceof JsonForm) return this.#form.text();
    const members = this.#form.members();
    return members.sql.trim() === "" ? undefined : textOf({ ...members, id: this.#id() || UNNAMED });
  }

  /** The part of the rule that can be tried by itself. */
  #query() {
    if (this.#form instanceof JsonForm) return undefined;
    const { sql, options } = this.#form.members();
    return { sql, options: Object.fromEntries(Object.entries(options).filter(([name]) => QUERY_OPTIONS.test(name))) };
  }

  #try() {
    const query = this.#query();
    if (!query) return;
    this.#tried = JSON.stringify(query);
    fill(this.#trialRemark);
    this.#trial.run(query.sql, query.options, this.#subject.id ?? undefined);
  }

  /** Checks the rule, and leads to its fault if it has one. */
  async #soundVerdict() {
    this.#hasReachedActions = true;
    const verdict = await this.#checker.check();
    if (verdict && !verdict.fault) return verdict;
    this.#focusFault();
    return undefined;
  }

  async #soundRule() {
    const text = this.#textToCheck();
    return text && (await this.#soundVerdict()) ? { id: this.#id() || UNNAMED, text } : undefined;
  }

  #focusFault() {
    const place = this.#form.element.querySelector("[aria-invalid]") ?? this.#form.element.querySelector("textarea");
    if (place instanceof HTMLElement) place.focus();
  }

  async #save() {
    const id = this.#id();
    const idFault = this.#subject.id === null && (await faultOfNewId(id));
    if (idFault) {
      this.#checker.stop();
      this.#checker.show({ fault: { message: idFault, path: ["id"] }, warnings: [], stateLoss: null });
      return this.#focusFault();
    }
    const body = new Blob([this.#form.text()]);
    const verdict = await this.#soundVerdict();
    if (!verdict) return;
    if (this.#subject.id === null) await call("POST", "rules", body);
    else if (await this.#confirmEdit(id, verdict.stateLoss)) await call("PUT", pathOf(id), body);
    else return;
    sessionStorage.removeItem(DRAFT_KEY);
    location.hash = address("rules", { id });
  }

  /**
   * @param {string} id
   * @param {string | null} stateLoss
   */
  async #confirmEdit(id, stateLoss) {
    const isOvertaken = (await call("GET", pathOf(id))) !== this.#subject.text;
    const costs = [
      isOvertaken && html("p", {}, "The rule was edited, started or stopped elsewhere meanwhile. Saving undoes that."),
      stateLoss && html("p", {}, ...sentence(stateLoss)),
    ];
    return !costs.some(Boolean) || ask(`Save the rule ${id}?`, costs, "Save anyway");
  }
}

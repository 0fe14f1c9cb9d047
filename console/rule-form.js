// The forms in which a rule is written: one with a part for each member, and one for its bare JSON.

import { bar, button, choice, field, fill, hint, html, panel, prose, stacked } from "./dom.js";
import { PropertyForm } from "./properties.js";
import { textOf } from "./rule-json.js";
import { SqlInput } from "./sql-input.js";

/**
 * @typedef {import("./properties.js").Connector} Connector
 * @typedef {import("./properties.js").Field} Field
 * @typedef {{options: Field[], about: Field[]}} RuleFields
 * @typedef {import("./rule-check.js").Fault} Fault
 * @typedef {{element: HTMLElement, text: () => string, showFault: (fault: Fault | null) => void}} Form
 *   its element has a `change` event for each edit that is complete
 */

export class RuleForm {
  id;
  sql;
  #idFault = html("div", { className: "fault" });
  #list = html("div");
  /** @type {ActionForm[]} */
  #actions = [];
  #options;
  #about;
  #sinks;
  element;

  /**
   * @param {import("./rule-json.js").Members} members
   * @param {{connectors: Connector[], fields: RuleFields, isNew: boolean, leaving: AbortSignal, run: () => unknown}} context
   */
  constructor({ id, sql, actions, options, others }, { connectors, fields, isNew, leaving, run }) {
    this.#sinks = connectors.filter(({ sink }) => sink);
    this.id = html("input", { value: id, spellcheck: false, autocapitalize: "off", placeholder: "overheat" });
    this.sql = new SqlInput(sql, leaving, run);
    this.#options = new PropertyForm(fields.options, options, []);
    this.#about = new PropertyForm(fields.about, others, []);
    actions.forEach((action) => this.#add(action));
    const add = button("Add an action", () => {
      this.#add(NEW_ACTION).element.querySelector("select")?.focus();
      this.#changed();
    });
    const naming = html("div", { className: "fields" }, html("div", {}, stacked("Rule id", this.id), this.#idFault));
    this.element = html(
      "div",
      {},
      html("section", {}, isNew && naming, html("h2", {}, "Query"), this.sql.element),
      panel("Actions", this.#list, add),
      panel("Options", this.#options.element),
      panel("About", this.#about.element),
    );
  }

  members() {
    const actions = this.#actions.map((action) => action.value());
    return {
      id: this.id.value.trim(),
      sql: this.sql.value,
      actions,
      options: this.#options.values(),
      others: this.#about.values(),
    };
  }

  text() {
    return textOf(this.members());
  }

  /** @param {Fault | null} fault */
  showFault(fault) {
    [this.sql, this.#options, this.#about, ...this.#actions].forEach((part) => part.clearFault());
    fill(this.#idFault);
    this.id.ariaInvalid = null;
    if (!fault) return;
    const [member, inner, , property] = fault.path;
    if (member === "sql") this.sql.showFault(fault);
    else if (member === "actions") this.#actions[Number(inner)]?.showFault(property, fault.message);
    else if (member === "options") this.#options.showFault(inner, fault.message);
    else if (member !== "id") this.#about.showFault(member, fault.message);
    else {
      fill(this.#idFault, ...prose(fault.message));
      this.id.ariaInvalid = "true";
    }
  }

  /** @param {import("./rule-json.js").Action} action */
  #add(action) {
    const form = new ActionForm(action, this.#sinks, () => {
      this.#actions = this.#actions.filter((other) => other !== form);
      form.element.remove();
      /** @type {HTMLElement | null} */ (this.#list.nextElementSibling)?.focus();
      this.#changed();
    });
    this.#actions.push(form);
    this.#list.append(form.element);
    return form;
  }

  #changed() {
    this.element.dispatchEvent(new Event("change", { bubbles: true }));
  }
}

export const NEW_ACTION = { type: "mqtt", values: { sendSingle: true } };

/** One action: its type, and the properties that the type's descriptor lists. */
class ActionForm {
  #body = html("div");
  #message = html("div", { className: "fault" });
  #type;
  #sinks;
  /** @type {Map<string, PropertyForm>} what was typed for each type, which a slip of the choice must not cost */
  #forms = new Map();
  element;

  /**
   * @param {import("./rule-json.js").Action} action
   * @param {Connector[]} sinks
   * @param {() => void} remove
   */
  constructor({ type, values }, sinks, remove) {
    this.#sinks = sinks;
    this.#type = choice([...new Set([type, ...sinks.map(({ name }) => name)])].sort());
    this.#type.value = type;
    this.#type.onchange = () => this.#show(NEW_ACTION.values);
    const heading = bar(field("Send to", this.#type), html("span", { className: "grow" }), button("Remove", remove));
    this.element = html("div", { className: "action" }, heading, this.#message, this.#body);
    this.#show(values);
  }

  value() {
    return { type: this.#type.value, values: this.#forms.get(this.#type.value)?.values() ?? {} };
  }

  clearFault() {
    fill(this.#message);
    this.#forms.get(this.#type.value)?.clearFault();
  }

  /**
   * @param {unknown} property
   * @param {string} message
   */
  showFault(property, message) {
    if (!this.#forms.get(this.#type.value)?.showFault(property, message)) fill(this.#message, ...prose(message));
  }

  /** @param {import("./rule-json.js").Values} values */
  #show(values) {
    const type = this.#type.value;
    const connector = this.#sinks.find(({ name }) => name === type);
    const fields = connector?.sink ?? [];
    const form = this.#forms.get(type) ?? new PropertyForm(fields, values, connector?.main ?? []);
    this.#forms.set(type, form);
    this.#body.replaceChildren(form.element);
  }
}

/** For a rule that the other form cannot hold. */
export class JsonForm {
  #control;
  #message = html("div", { className: "fault" });
  element;

  /** @param {string} value */
  constructor(value) {
    this.#control = html("textarea", { value, rows: 24, spellcheck: false, ariaLabel: "JSON" });
    const reason = hint("This rule has no single query, so it is edited as JSON.");
    this.element = panel("Definition", reason, this.#control, this.#message);
  }

  text() {
    return this.#control.value;
  }

  /** @param {Fault | null} fault */
  showFault(fault) {
    fill(
      this.#message,
      fault?.path.length ? `At ${fault.path.join(".")}: ` : null,
      ...(fault ? prose(fault.message) : []),
    );
  }
}

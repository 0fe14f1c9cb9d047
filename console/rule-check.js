// Asks the server what would come of saving the rule as it is being written.

import { call } from "./api.js";
import { Notice, callout, fill, hint, html } from "./dom.js";
import { sentence } from "./health.js";

/**
 * @typedef {{message: string, path: (string | number)[], span?: [number, number] | null, word?: string | null}} Fault
 * @typedef {{fault: Fault | null, warnings: string[], stateLoss: string | null}} Verdict
 * @typedef {import("./completion.js").UndeclaredColumn} UndeclaredColumn
 */

const PAUSE_MS = 400;

export class Checker {
  #notice = new Notice();
  #verdict = html("div", { role: "status" });
  element = html("div", {}, this.#notice.element, this.#verdict);
  #timer = 0;
  #running = new AbortController();
  #options;

  /**
   * @param {object} options
   * @param {boolean} options.isNew
   * @param {() => string | undefined} options.text gives nothing while there is too little to check
   * @param {(fault: Fault | null) => void} options.showFault
   * @param {(fault: Fault) => boolean} options.isPremature whether a fault is in a part that the user has yet to reach
   * @param {(columns: UndeclaredColumn[]) => Promise<string[]>} options.warningsFor
   */
  constructor(options) {
    this.#options = options;
  }

  /** The verdict is dimmed meanwhile, since it is on an earlier text. */
  checkSoon() {
    this.stop();
    this.#verdict.ariaBusy = "true";
    this.#timer = setTimeout(() => this.check(), PAUSE_MS);
  }

  stop() {
    clearTimeout(this.#timer);
    this.#running.abort();
  }

  /** @returns {Promise<Verdict | undefined>} nothing if there was no answer, or a later check took its place */
  async check() {
    this.stop();
    this.#running = new AbortController();
    const { signal } = this.#running;
    const text = this.#options.text();
    /** @type {Verdict | undefined} */
    let verdict;
    await this.#notice.attempt(async () => {
      if (text === undefined) return;
      const { undeclared, ...answer } = JSON.parse(await call("POST", "overview/check", new Blob([text]), signal));
      verdict = { ...answer, warnings: [...(await this.#options.warningsFor(undeclared)), ...answer.warnings] };
    });
    if (signal.aborted) return undefined;
    this.show(verdict);
    if (text === undefined) fill(this.#verdict, hint("Write a query. It is checked as you type."));
    return verdict;
  }

  /** @param {Verdict | undefined} verdict */
  show(verdict) {
    this.#verdict.ariaBusy = null;
    const isPremature = verdict?.fault && this.#options.isPremature(verdict.fault);
    this.#options.showFault(isPremature ? null : (verdict?.fault ?? null));
    if (isPremature) return fill(this.#verdict, hint("The query is sound. Under Actions, say where its results go."));
    if (!verdict) return fill(this.#verdict);
    const { fault, warnings, stateLoss } = verdict;
    if (fault) return fill(this.#verdict, callout("bad", ...sentence(fault.message)));
    const { isNew } = this.#options;
    const sound = isNew ? "The rule is sound." : "The rule is sound, and keeps all its state.";
    const tone = warnings.length > 0 ? "" : "good";
    fill(
      this.#verdict,
      stateLoss && !isNew ? callout("warning", html("strong", {}, ...sentence(stateLoss))) : callout(tone, sound),
      ...warnings.map((warning) => callout("warning", ...sentence(warning))),
    );
  }
}

// What an edited rule would have sent, beside what the present one would.

import { call } from "./api.js";
import { Notice, bar, button, callout, field, fill, hint, html, labelledChoice, table } from "./dom.js";
import { cell } from "./grid.js";
import { sentence } from "./health.js";
import { Plot } from "./plot.js";
import { PERIODS, whole } from "./units.js";
import { counted, parse, timeOf } from "./values.js";

/**
 * @typedef {{change: string, time: number, row: unknown}} Difference
 * @typedef {{differences: Difference[], before: number[], after: number[]}} Detail
 * @typedef {{rules: Record<string, {before: number, after: number, added: number, removed: number}>,
 *   details: Record<string, Detail>, since: number, until: number, readings: number, notes: string[]}} Report
 */

const DIFFERENCES_SHOWN = 10;

export class Backtest {
  #period = labelledChoice(PERIODS, "24h");
  #notice = new Notice();
  #report = html("div", { className: "backtest" });
  #cancel = Object.assign(
    button("Cancel", () => this.clear()),
    { hidden: true },
  );
  #running = new AbortController();
  element;

  /** @param {() => Promise<{id: string, text: string} | undefined>} soundRule nothing if it has a fault */
  constructor(soundRule) {
    const start = button("Backtest", async () => {
      const rule = await soundRule();
      if (rule) await this.#run(rule.id, rule.text);
    });
    this.#period.onchange = () => this.clear();
    this.element = html(
      "div",
      {},
      bar(start, this.#cancel, field("Over", this.#period)),
      this.#notice.element,
      this.#report,
    );
  }

  /** A report is true only of the text and the period that it was made from. */
  clear() {
    this.#running.abort();
    this.#cancel.hidden = true;
    this.#notice.say("");
    fill(this.#report);
  }

  /**
   * @param {string} id
   * @param {string} text
   */
  async #run(id, text) {
    this.clear();
    this.#running = new AbortController();
    const { signal } = this.#running;
    this.#cancel.hidden = false;
    fill(this.#report, hint("Replaying the history. Nothing is sent."));
    await this.#notice.attempt(async () => {
      const request = { rules: [parse(text)], since: this.#period.value, show: DIFFERENCES_SHOWN, onlyChanged: true };
      const reply = await call("POST", "backtest", request, signal).finally(
        () => signal.aborted || this.#endProgress(),
      );
      this.#report.append(...drawn(parse(reply), id).filter((part) => part !== false));
    });
  }

  #endProgress() {
    this.#cancel.hidden = true;
    fill(this.#report);
  }
}

/**
 * @param {Report} report
 * @param {string} id
 */
function drawn({ rules, details, since, until, readings, notes }, id) {
  const counts = Object.entries(rules).map(([rule, { before, after, added, removed }]) => [
    rule,
    ...[before, after, added, removed].map(whole),
  ]);
  const { differences = [], before = [], after = [] } = details[id] ?? {};
  const changes = differences.map(({ change, time, row }) => [
    html("span", { className: `badge ${change === "added" ? "good" : "bad"}` }, change),
    html("time", {}, timeOf(time)),
    cell(row),
  ]);
  const pointsOf = (/** @type {number[]} */ buckets) =>
    [0, ...buckets].map((value, index) => ({ time: since + (index * (until - since)) / buckets.length, value }));
  const plot = new Plot({ title: "Results over time", empty: "", isRate: true });
  plot.show([
    { name: "present rule", points: pointsOf(before) },
    { name: "with this edit", points: pointsOf(after) },
  ]);
  return [
    hint(`The results of ${counted(readings, "recorded reading")}.`),
    counts.length > 0 &&
      html("div", { className: "stages" }, table(["Rule", "Present", "Edited", "Added", "Removed"], counts)),
    [...before, ...after].some((count) => count > 0) && plot.element,
    changes.length > 0
      ? html("div", { className: "cards" }, table(["First differences", "Time", "Result"], changes))
      : hint("No result differs."),
    ...notes.map((note) => callout("", ...sentence(note))),
  ];
}

// Runs a query, live or over history, and shows a plot of its numbers above its rows.

import { html, labelledChoice } from "./dom.js";
import { RowPlot } from "./row-plot.js";
import { withTime } from "./sql-text.js";
import { PERIODS } from "./units.js";
import { Watcher } from "./watcher.js";

const READS_HISTORY = /\b(table|results)\s*\(/i;

export class QueryView {
  #plot = new RowPlot();
  #isLive = false;
  watcher;
  /** The choice between live rows and a stretch of history. */
  period;
  element;

  /**
   * @param {AbortSignal} leaving
   * @param {string | null} [since]
   */
  constructor(leaving, since) {
    this.period = labelledChoice([["", "Live"], ...PERIODS], since);
    this.watcher = new Watcher("row", leaving);
    this.watcher.onReady = ({ live }) => (this.#isLive = live);
    this.watcher.onRow = (row) => this.#plot.add(row, this.#isLive ? Date.now() : undefined);
    this.element = html(
      "div",
      { className: "answer" },
      this.watcher.notice.element,
      this.#plot.element,
      this.watcher.results,
    );
  }

  clear() {
    this.watcher.stop();
    this.watcher.results.replaceChildren();
    this.#plot.clear();
  }

  /**
   * @param {string} sql
   * @param {object} options those of a rule that shape its results
   * @param {string} [variablesOf] the rule whose variables the query may name
   */
  async run(sql, options, variablesOf) {
    const since = this.period.value;
    const start = (/** @type {string} */ text) =>
      this.watcher.start("sql/live", { sql: text, options, variablesOf, ...(since && { since }) });
    this.clear();
    const timed = since || READS_HISTORY.test(sql) ? withTime(sql) : sql;
    await start(timed);
    // A refusal must be of what the user wrote, and not of what was added to it.
    const isRefused = !this.watcher.results.hasChildNodes() && this.watcher.notice.element.classList.contains("bad");
    if (isRefused && timed !== sql) await start(sql);
  }
}

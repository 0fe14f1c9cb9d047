// What a rule has set aside, to send again, export or delete, and its latest errors.

import { call, get, request } from "./api.js";
import {
  Notice,
  ask,
  bar,
  button,
  callout,
  download,
  fill,
  hint,
  html,
  keepFresh,
  panel,
  prose,
  table,
} from "./dom.js";
import { cell } from "./grid.js";
import { isAdmin } from "./session.js";
import { counted, parse, timeOf } from "./values.js";

/**
 * @typedef {{id: number, kind: string, time: number, reason: string, row: unknown, retryable: boolean}} Entry
 * @typedef {{name: string, destination: string, messages: number}} Backlog
 * @typedef {{refused: number, failed: number, late: number, orphaned: number, notKept: number, full: boolean,
 *   entries: Entry[], more: boolean, backlogs: Backlog[]}} SetAside
 * @typedef {{total: number, recent: {time: number, reason: string, row: unknown}[], setAside: SetAside}} Errors
 */

const REFRESH_MS = 2000;

/**
 * @param {import("./rule.js").Context} context
 * @returns {import("./rule.js").Tab}
 */
export function errorsTab(context) {
  const recent = html("div", { className: "cards" });
  const setAside = new SetAsideList(context, (errors) => fill(recent, ...recentErrors(errors)));
  return {
    nodes: [
      keepFresh(context.leaving, (signal) => setAside.refresh(signal), REFRESH_MS),
      panel("Set aside", setAside.notice.element, setAside.element),
      panel("Latest errors", recent),
    ],
  };
}

/** @param {Errors} errors */
function recentErrors({ total, recent }) {
  if (total === 0) return [hint("No row has failed since the server started.")];
  const rows = recent
    .toReversed()
    .map(({ time, reason, row }) => [moment(time), because(reason), cell(row ?? undefined)]);
  return [
    hint(`${counted(total, "error")} since the server started, the latest first.`),
    table(["Time", "Reason", "Row"], rows),
  ];
}

/** @param {number} time */
const moment = (time) => html("time", {}, timeOf(time));

/** @param {string} reason */
const because = (reason) => html("span", { className: "reason" }, ...prose(reason));

/** One page of what a rule has set aside, with the commands for it. */
class SetAsideList {
  element = html("div", { className: "cards" });
  notice = new Notice();
  #context;
  #onRefresh;
  /** The id after which the page starts. */
  #after = 0;

  /**
   * @param {import("./rule.js").Context} context
   * @param {(errors: Errors) => void} onRefresh
   */
  constructor(context, onRefresh) {
    this.#context = context;
    this.#onRefresh = onRefresh;
  }

  /** @param {AbortSignal} [signal] */
  async refresh(signal) {
    /** @type {Errors} */
    const errors = await get(`${this.#context.path}/errors?after=${this.#after}`, signal);
    fill(this.element, ...this.#drawn(errors.setAside));
    this.#onRefresh(errors);
  }

  /** @param {SetAside} setAside */
  #drawn({ refused, failed, late, orphaned, notKept, full, entries, more, backlogs }) {
    const unkept = notKept > 0 && callout("bad", `There was no room for ${counted(notKept, "further row")}.`);
    const total = refused + failed + late + orphaned;
    if (total === 0) return [hint("Nothing is set aside."), unkept];
    const kinds = [
      refused > 0 && counted(refused, "refused message"),
      failed > 0 && counted(failed, "failed row"),
      late > 0 && counted(late, "late row"),
      orphaned > 0 && `${counted(orphaned, "message")} of a removed action`,
    ];
    const rows = entries.map((entry) => [
      moment(entry.time),
      entry.kind,
      because(entry.reason),
      cell(entry.row),
      this.#commandsFor(entry),
    ]);
    const last = entries.at(-1)?.id ?? 0;
    return [
      bar(
        html("span", { className: "grow" }, `${kinds.filter(Boolean).join(", ")}.`),
        this.#canRetry() && button("Retry all", () => this.#retry(""), "main"),
        button("Export", () => this.notice.attempt(() => this.#export())),
        isAdmin() && button("Delete all", () => this.#delete("", "all that this rule has set aside"), "bad"),
      ),
      full && callout("bad", "There is no room for more. Retry or delete some."),
      unkept,
      ...backlogs.map((backlog) => this.#orphaned(backlog)),
      rows.length > 0 && table(["Time", "Kind", "Reason", "Content", ""], rows),
      bar(
        this.#after > 0 && button("Back to the oldest", () => this.#turnTo(0)),
        more && button("Next", () => this.#turnTo(last)),
      ),
    ];
  }

  /** @param {Entry} entry */
  #commandsFor({ id, retryable }) {
    const retry = button("Retry", () => this.#retry(`?id=${id}`));
    const remove = button("Delete", () => this.#delete(`?id=${id}`, "this entry"));
    return isAdmin() && html("div", { className: "commands" }, retryable && this.#canRetry() && retry, remove);
  }

  /** @param {Backlog} backlog */
  #orphaned({ name, destination, messages }) {
    const selection = `?${new URLSearchParams({ backlog: name })}`;
    const text = `${counted(messages, "message")} for ${destination}, whose action is gone.`;
    const position = html("input", {
      type: "number",
      min: "1",
      required: true,
      className: "short",
      ariaLabel: "Action number",
    });
    const send = button(
      "Retry with action",
      () => position.reportValidity() && this.#retry(`${selection}&to=${position.value}`),
    );
    const remove = button("Delete", () => this.#delete(selection, `the messages for ${destination}`));
    const commands = this.#canRetry() ? [send, position, remove] : [isAdmin() && remove];
    return html(
      "div",
      { className: "notice warning bar", title: name },
      html("span", { className: "grow" }, text),
      ...commands,
    );
  }

  #canRetry() {
    return isAdmin() && !this.#context.parameters.has("removed");
  }

  /** @param {number} after */
  #turnTo(after) {
    this.#after = after;
    return this.notice.attempt(() => this.refresh());
  }

  /** @param {string} selection */
  #retry(selection) {
    return this.#change(async () => {
      /** @type {{retried: number, left: number, reasons: string[]}} */
      const { retried, left, reasons } = parse(await call("POST", `${this.#context.path}/retry${selection}`));
      const done = `${counted(retried, "entry", "entries")} queued again. What fails again returns to this list.`;
      if (left === 0) return done;
      throw new Error(
        [retried > 0 && done, `${counted(left, "entry", "entries")} left:`, ...reasons].filter(Boolean).join("\n"),
      );
    });
  }

  /**
   * @param {string} selection
   * @param {string} what
   */
  async #delete(selection, what) {
    if (!(await ask(`Delete ${what}?`, [hint("What is deleted can never be sent.")], "Delete for good"))) return;
    await this.#change(async () => {
      const { messages, rows } = parse(await call("DELETE", `${this.#context.path}/errors${selection}`));
      return `${counted(messages + rows, "entry", "entries")} deleted.`;
    });
  }

  /** @param {() => Promise<string>} action */
  async #change(action) {
    let outcome = "";
    await this.notice.attempt(async () => void (outcome = await action()));
    if (outcome) this.notice.flash(outcome);
    // The next round of refreshing reports a failure.
    await this.refresh().catch(() => {});
  }

  async #export() {
    const response = await request("GET", `${this.#context.path}/errors/export`);
    download(`${this.#context.id}-set-aside.jsonl`, await response.blob());
  }
}

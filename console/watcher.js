// Runs one live query or topic watch at a time, and takes it up again after the link was cut.

import { ApiError, NO_ANSWER, events } from "./api.js";
import { Notice, button, html } from "./dom.js";
import { Answer, Feed, ResultList } from "./results.js";
import { timeOf } from "./values.js";

/**
 * @typedef {import("./results.js").View} View
 * @typedef {{live: boolean, columns: string[], warnings: string[]}} Ready the first event
 */

const RECONNECT_MS = 2000;
/** No answer, from the server or from behind a proxy; or no place yet, while the server holds the lost watch's. */
const PASSING_STATUSES = [NO_ANSWER, 429, 502, 503, 504];

export class Watcher {
  notice = new Notice();
  results = html("div");
  stopButton = Object.assign(
    button("Stop", () => this.#stopByHand()),
    { hidden: true },
  );
  /** @type {((ready: Ready) => void) | undefined} */
  onReady;
  /** @type {((row: import("./values.js").Row) => void) | undefined} */
  onRow;
  /** @type {(() => void) | undefined} */
  onEnd;
  /** @type {(ready: Ready) => View} */
  makeView = ({ live, columns }) => (live ? new Feed(this.noun, new ResultList(columns)) : new Answer(columns));
  #running = new AbortController();

  /**
   * @param {string} noun what a row is called
   * @param {AbortSignal} leaving
   */
  constructor(noun, leaving) {
    this.noun = noun;
    leaving.addEventListener("abort", () => this.stop());
  }

  stop() {
    this.#running.abort();
    this.stopButton.hidden = true;
  }

  /**
   * @param {string} path
   * @param {unknown} [body] the query, if it is one
   */
  async start(path, body) {
    this.stop();
    this.#running = new AbortController();
    const { signal } = this.#running;
    this.stopButton.hidden = false;
    this.results.replaceChildren();
    this.notice.say("");
    const address = body === undefined ? path : `${path}${path.includes("?") ? "&" : "?"}columns=selected`;
    await new Watch(this).run(() => events(address, body, signal), signal);
    if (signal.aborted) return;
    this.stop();
    this.onEnd?.();
  }

  #stopByHand() {
    this.stop();
    this.notice.say(`Stopped at ${timeOf(Date.now())}.`, "warning");
    this.onEnd?.();
  }
}

/** One watch, over as many connections as it takes. */
class Watch {
  /** @type {View | undefined} */
  #view;
  #isLive = false;
  /** @type {string[]} what holds for as long as the watch does */
  #warnings = [];
  #wasLost = false;
  /** A silent link is noticed late, so a gap counts from the last event. */
  #lastHeard = Date.now();

  /** @param {Watcher} watcher */
  constructor(watcher) {
    this.watcher = watcher;
  }

  /**
   * @param {() => ReturnType<typeof events>} connect
   * @param {AbortSignal} signal
   */
  async run(connect, signal) {
    const { notice } = this.watcher;
    while (!signal.aborted) {
      try {
        await this.#follow(connect());
        if (this.#isLive) notice.say("The input has ended.");
        return this.#view?.finish(true);
      } catch (error) {
        if (signal.aborted) break;
        if (!this.#isLive || !(error instanceof ApiError && PASSING_STATUSES.includes(error.status))) {
          notice.say(error instanceof Error ? error.message : String(error), "bad");
          break;
        }
      }
      this.#wasLost = true;
      notice.say("The connection was lost. Trying again…", "bad");
      await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
    }
    this.#view?.finish(false);
  }

  /** @param {ReturnType<typeof events>} stream */
  async #follow(stream) {
    for await (const event of stream) {
      if (event.name === "ready") this.#begin(event.data);
      else if (event.name === "notice") this.#warn(event.data.message);
      else if (event.name === "missed") this.#view?.miss(event.data.count);
      else if (event.name === "progress") this.#view?.advance?.(event.data.done / Math.max(1, event.data.total));
      else if (event.name === "message" || event.name === "continued") {
        if (!this.#view?.add(event)) return;
        this.watcher.onRow?.(event.data);
      }
      this.#lastHeard = Date.now();
    }
  }

  /** @param {Ready} ready */
  #begin(ready) {
    this.#isLive = ready.live;
    this.#warnings = [...ready.warnings];
    if (this.#wasLost) {
      const gap = `${timeOf(this.#lastHeard)} and ${timeOf(Date.now())}`;
      this.#warnings.push(`Connected again. What came between ${gap} may be missing here.`);
      this.#wasLost = false;
    }
    this.#warn();
    if (this.#view) return;
    this.#view = this.watcher.makeView(ready);
    this.watcher.results.replaceChildren(this.#view.element);
    this.watcher.onReady?.(ready);
  }

  /** @param {string} [news] */
  #warn(news) {
    const lines = news === undefined ? this.#warnings : [...this.#warnings, `${timeOf(Date.now())}: ${news}`];
    this.watcher.notice.say(lines.join("\n"), "warning");
  }
}

// Shows one live query or topic watch at a time.

import { events } from "./api.js";
import { Notice, button, html } from "./dom.js";
import { LiveGrid, grid } from "./grid.js";

/** @typedef {import("./values.js").Row} Row */

export class Watcher {
  notice = new Notice();
  results = html("div");
  stopButton = Object.assign(
    button("Stop", () => this.stop()),
    { hidden: true },
  );
  #watch = new AbortController();

  /**
   * @param {string} noun what a row is called
   * @param {AbortSignal} leaving
   */
  constructor(noun, leaving) {
    this.noun = noun;
    leaving.addEventListener("abort", () => this.stop());
  }

  stop() {
    this.#watch.abort();
    this.stopButton.hidden = true;
  }

  /**
   * @param {string} path
   * @param {unknown} body
   * @param {(data: any) => Row} rowOf
   */
  async start(path, body, rowOf = (row) => row) {
    this.stop();
    const { signal } = (this.#watch = new AbortController());
    this.stopButton.hidden = false;
    this.results.replaceChildren();
    await this.notice.attempt(() => this.#follow(events(path, body, signal), rowOf));
    if (!signal.aborted) this.stop();
  }

  /**
   * @param {ReturnType<typeof events>} stream
   * @param {(data: any) => Row} rowOf
   */
  async #follow(stream, rowOf) {
    /** @type {LiveGrid | undefined} */
    let live;
    /** @type {Row[]} */
    const answer = [];
    for await (const { name, data } of stream) {
      if (name === "ready") {
        live = data.live ? new LiveGrid(this.noun) : undefined;
        this.results.replaceChildren(live?.element ?? "");
        this.notice.say(data.warnings.join("\n"), "warning");
      } else if (name === "notice") this.notice.say(data.message, "warning");
      else if (name === "missed") live?.miss(data.count);
      else if (live) live.add(rowOf(data));
      else answer.push(rowOf(data));
    }
    if (!live) this.results.replaceChildren(grid(answer));
    return live && "The input has ended.";
  }
}

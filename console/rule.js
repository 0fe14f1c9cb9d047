// One rule: its health and its commands, above a tab for its status, its results or its errors.

import { call, get } from "./api.js";
import { Notice, address, ask, bar, button, callout, fill, hint, html, keepFresh, link, live } from "./dom.js";
import { advice, healthBadge, stateOf, statusText, toneOf } from "./health.js";
import { errorsTab } from "./rule-errors.js";
import { resultsTab } from "./rule-results.js";
import { statusTab } from "./rule-status.js";
import { isAdmin } from "./session.js";
import { whole } from "./units.js";
import { counted } from "./values.js";

/**
 * @typedef {{status: string, message: string, health: string, file?: string, sentMessages: number,
 *   waitingMessages: number, setAsideMessages: number, lostMessages: number}} Status
 * @typedef {{flowing: boolean, health: import("./health.js").Health,
 *   findings: {cause: string, message: string, remedy: string}[],
 *   stages: {name: string, rowsIn: number, rowsOut: number}[]}} Why
 * @typedef {{id: string, path: string, parameters: URLSearchParams, leaving: AbortSignal}} Context
 * @typedef {{nodes: Node[], update?: (status: Status, why: Why) => void}} Tab
 */

/** @type {Map<string, {title: string, make: (context: Context) => Tab}>} */
const TABS = new Map([
  ["status", { title: "Status", make: statusTab }],
  ["results", { title: "Results", make: resultsTab }],
  ["errors", { title: "Errors", make: errorsTab }],
]);

/** How long a rule that was started is watched for a failure, before the start is taken to have worked. */
const SETTLING_MS = 1200;

/** @type {import("./main.js").Page} */
export function rulePage(parameters, leaving) {
  const id = parameters.get("id") ?? "";
  const context = { id, path: `rules/${encodeURIComponent(id)}`, parameters, leaving };
  if (parameters.has("removed")) {
    return [
      bar(html("h1", {}, id)),
      hint("This rule is gone. It has left the following."),
      ...errorsTab(context).nodes,
    ];
  }
  const chosen = TABS.has(parameters.get("tab") ?? "") ? String(parameters.get("tab")) : "status";
  const tab = (TABS.get(chosen)?.make ?? statusTab)(context);
  const commands = new Commands(context);
  const badges = html("span", { className: "badges" });
  const summary = html("div");
  // Until the rule is found there is nothing to show of it.
  const body = html("div", { hidden: true }, summary);
  commands.element.hidden = true;

  const problem = keepFresh(leaving, async (signal) => {
    /** @type {[Status, Why]} */
    const [status, why] = await Promise.all([
      get(`${context.path}/status`, signal),
      get(`${context.path}/why`, signal),
    ]);
    const state = stateOf({ status: status.status, health: { state: status.health } });
    const phase = statusText(status.status);
    fill(badges, healthBadge(state), phase !== state && live(html("span", { className: "badge" }, phase)));
    fill(summary, findings(why, commands), figures(status));
    body.hidden = commands.element.hidden = false;
    commands.update(status);
    tab.update?.(status, why);
  });
  const tabLinks = [...TABS].map(([name, { title }]) =>
    html("a", { href: address("rules", { id, tab: name }), ariaCurrent: name === chosen ? "page" : null }, title),
  );
  body.append(html("nav", { className: "tabs", ariaLabel: "Parts of the rule" }, ...tabLinks), ...tab.nodes);
  return [bar(html("h1", {}, id, " ", badges), commands.element), problem, commands.notice.element, body];
}

/**
 * @param {Why} why
 * @param {Commands} commands
 */
function findings({ flowing, health, findings }, commands) {
  /** @type {Record<string, () => HTMLElement>} */
  const controls = {
    "rules start": () =>
      isAdmin() ? button("Start", () => commands.start(), "small") : html("span", {}, "an admin token"),
  };
  const tone = health.state === "well" ? "" : toneOf(health.state);
  const explained = findings.map(({ message, remedy }) =>
    callout(tone, html("strong", {}, ...advice(message)), html("div", {}, ...advice(remedy, controls))),
  );
  // What is set aside or lost holds no row up, so the findings may be silent on it.
  const kept = health.troubles.filter(({ kind }) => explained.length === 0 || kind === "set_aside" || kind === "lost");
  const troubles = kept.map(({ state, reason }) => callout(toneOf(state), ...advice(reason)));
  const isFine = flowing && health.state === "well";
  return html("div", { className: "current" }, isFine && callout("good", "Rows come out."), ...explained, ...troubles);
}

/** @param {Status} status */
function figures({ sentMessages, waitingMessages, setAsideMessages, lostMessages }) {
  /** @type {(title: string, count: number, tone: string) => HTMLElement} */
  const tile = (title, count, tone) =>
    html(
      "div",
      { className: `tile ${count > 0 ? tone : "none"}` },
      html("strong", {}, live(whole(count))),
      html("span", {}, title),
    );
  return html(
    "div",
    { className: "tiles" },
    tile("sent", sentMessages, ""),
    tile("waiting", waitingMessages, "warning"),
    tile("set aside", setAsideMessages, "bad"),
    tile("lost", lostMessages, "bad"),
  );
}

/** The buttons that change a rule. A reader has none. */
class Commands {
  element = html("div", { className: "commands" });
  notice = new Notice();
  #context;
  #start = button("Start", () => this.start());
  #stop = button("Stop", () => this.#whileBusy(() => this.#post("stop")));
  #drop = button("Drop", () => this.notice.attempt(() => this.#askAndDrop()), "bad");
  /** @type {string | undefined} the status that the notice speaks of */
  #noticedStatus;

  /** @param {Context} context */
  constructor(context) {
    this.#context = context;
    this.#start.hidden = this.#stop.hidden = this.#drop.hidden = true;
    const edit = link("Edit", address("edit", { id: context.id }), "button");
    if (isAdmin()) this.element.append(edit, this.#start, this.#stop, this.#drop);
  }

  /** @param {Status} status */
  update({ status, file }) {
    this.#start.hidden = status === "running";
    this.#stop.hidden = status === "stopped";
    this.#drop.hidden = file !== undefined;
    if (status !== this.#noticedStatus) this.notice.say("");
    this.#noticedStatus = status;
  }

  start() {
    return this.#whileBusy(async () => {
      await this.#post("start");
      await new Promise((resolve) => setTimeout(resolve, SETTLING_MS));
      /** @type {Status} */
      const status = await get(`${this.#context.path}/status`);
      this.update(status);
      if (status.status === "stopped by error") throw new Error(`It started, and failed at once: ${status.message}`);
    });
  }

  /** @param {string} verb */
  async #post(verb) {
    try {
      await call("POST", `${this.#context.path}/${verb}`);
    } finally {
      this.update(await get(`${this.#context.path}/status`));
    }
  }

  /** @param {() => Promise<void>} action */
  async #whileBusy(action) {
    this.notice.say("");
    this.element.ariaBusy = "true";
    await this.notice.attempt(action);
    this.element.ariaBusy = null;
  }

  async #askAndDrop() {
    const { id, path } = this.#context;
    /** @type {Status} */
    const { waitingMessages: waiting, setAsideMessages: setAside } = await get(`${path}/status`);
    const losses = [
      waiting > 0 && html("strong", {}, `${counted(waiting, "waiting message")}, which will never be sent`),
      setAside > 0 && html("strong", {}, `${counted(setAside, "message")} that it has set aside`),
      "its definition",
      "the state of its windows, functions and alerts",
    ];
    const list = html("ul", {}, ...losses.filter(Boolean).map((loss) => html("li", {}, loss)));
    if (!(await ask(`Drop the rule ${id}?`, [html("p", {}, "This deletes for good:"), list], "Drop the rule"))) return;
    await call("DELETE", path);
    location.hash = "#/rules";
  }
}

// The live graph of sources, topics, rules and tables.

import { get } from "./api.js";
import { address, bar, field, fill, hint, html, keepFresh, link, svg } from "./dom.js";
import { statusText, toneOf } from "./health.js";
import { partsOf, place } from "./layout.js";
import { remember } from "./location.js";
import { whole } from "./units.js";
import { counted, perSecond } from "./values.js";

/**
 * @typedef {{id: string, kind: string, label: string, detail: string, server?: string, rows?: number, backlog: number,
 *   health?: string}} Box
 * @typedef {{from: string, to: string, rate: number | null}} Edge
 * @typedef {{x: number, y: number, width: number, height: number}} Frame
 */

const GAP = 66;
/** How much of the gap between two columns an edge takes to change its row. */
const BEND = 26;
const ROW_GAP = 18;
const MARGIN = 6;
const PADDING = { x: 13, y: 9 };
const LINE_HEIGHT = 16;
/** Labels are in a font of fixed width, so that a box's size follows from its letters. */
const LETTER_WIDTH = 7.3;
const DETAIL_LETTER_WIDTH = 6.4;
const MAX_LINE_LENGTH = 28;

/** @type {import("./main.js").Page} */
export function flowPage(parameters, leaving) {
  const filter = html("input", { type: "search", placeholder: "part of an id", value: parameters.get("find") ?? "" });
  const drawing = html("div", { className: "flow scroll", tabIndex: 0, role: "region", ariaLabel: "The flow" });
  const remark = html("div");
  filter.oninput = () => remember({ find: filter.value });

  const problem = keepFresh(leaving, async (signal) => {
    const query = new URLSearchParams({ rules: filter.value });
    /** @type {{nodes: Box[], edges: Edge[], omittedRules: number, ownBroker: string | null}} */
    const { nodes, edges, omittedRules, ownBroker } = await get(`overview/flow?${query}`, signal);
    const parts = partsOf(nodes, edges).sort((left, right) => Number(isTroubled(right)) - Number(isTroubled(left)));
    const drawings = parts.map((part) =>
      draw(
        part,
        edges.filter(({ from }) => part.some(({ id }) => id === from)),
        ownBroker,
      ),
    );
    fill(drawing, ...drawings, parts.length === 0 && hint("No rules here. ", link("See the overview.", "#/overview")));
    fill(remark, omittedRules > 0 && hint(`${counted(omittedRules, "more rule")} not drawn; narrow them by id.`));
  });
  const key = hint("Into a rule go rows a second. Out of it go the messages a second that their receiver has taken.");
  return [bar(html("h1", {}, "Flow"), field("Find", filter)), problem, remark, drawing, key];
}

/** @param {Box[]} boxes */
const isTroubled = (boxes) => boxes.some(({ health = "well" }) => health !== "well");

/**
 * @param {Box[]} boxes
 * @param {Edge[]} edges
 * @param {string | null} ownBroker
 */
function draw(boxes, edges, ownBroker) {
  const frames = framesOf(boxes, edges);
  const all = [...frames.values()];
  const width = Math.max(...all.map((frame) => frame.x + frame.width)) + MARGIN + BEND / 2;
  const height = Math.max(...all.map((frame) => frame.y + frame.height)) + ROW_GAP;
  const inputs = Map.groupBy(edges, ({ to }) => to);
  const rules = new Set(boxes.filter(({ kind }) => kind === "rule").map(({ id }) => id));
  const labels = new Labels();
  const lines = edges.map((edge) => {
    const from = frames.get(edge.from);
    const to = frames.get(edge.to);
    if (!from || !to) return null;
    const course = courseOf(from, to, inputs.get(edge.to)?.length !== 1);
    const style = `edge ${edge.rate === null ? "uncounted" : edge.rate > 0 ? "busy" : "idle"}`;
    const text = edge.rate === null ? (rules.has(edge.to) ? "join" : "some") : perSecond(edge.rate);
    labels.add(text, course.label, `${style} ${edge.rate === null ? "" : "current"}`);
    const tip = svg("path", { class: "tip", d: `M${to.x - 7},${to.y + to.height / 2 - 4} l7,4 l-7,4 z` });
    return svg("g", { class: style }, svg("path", { d: course.path }), tip);
  });
  const troubled = new Set(boxes.filter((box) => isTroubled([box])).map(({ id }) => id));
  // A backlog behind a rule that is well is only what is on its way.
  const isStuck = (/** @type {Box} */ box) =>
    box.backlog > 0 && inputs.get(box.id)?.some(({ from }) => troubled.has(from));
  const toneFor = (/** @type {Box} */ box) =>
    troubled.has(box.id) ? toneOf(String(box.health)) : isStuck(box) ? "warning" : "";
  const drawn = boxes.map(
    (box, index) => all[index] && framed(box, all[index], toneFor(box), pageOf(box, edges, ownBroker)),
  );
  return svg("svg", { width, height }, ...lines, labels.element, ...drawn);
}

/** The labels of the edges. Of those that want one place, each goes a line below the last. */
class Labels {
  element = svg("g", { class: "labels" });
  /** @type {Set<string>} */
  #taken = new Set();

  /**
   * @param {string} text
   * @param {{x: number, y: number}} point
   * @param {string} style
   */
  add(text, { x, y }, style) {
    while (this.#taken.has(`${x} ${y}`)) y += LINE_HEIGHT;
    this.#taken.add(`${x} ${y}`);
    this.element.append(svg("text", { x, y, class: style }, text));
  }
}

/**
 * Each column is as wide, and each row as high, as its largest box.
 * @param {Box[]} boxes
 * @param {Edge[]} edges
 * @returns {Map<string, Frame>} in the order of the boxes
 */
function framesOf(boxes, edges) {
  const places = place(
    boxes.map((box) => box.id),
    edges,
  );
  const cells = boxes.map((box) => ({ id: box.id, column: 0, row: 0, ...places.get(box.id), ...sizeOf(box) }));
  /** @type {number[]} */
  const widths = [];
  /** @type {number[]} */
  const heights = [];
  for (const { column, row, width, height } of cells) {
    widths[column] = Math.max(widths[column] ?? 0, width);
    heights[row] = Math.max(heights[row] ?? 0, height);
  }
  /** @type {(sizes: number[], count: number, gap: number) => number} */
  const offset = (sizes, count, gap) => sizes.slice(0, count).reduce((sum, size) => sum + size + gap, MARGIN);
  return new Map(
    cells.map(({ id, column, row, height }) => {
      const y = offset(heights, row, ROW_GAP) + ((heights[row] ?? height) - height) / 2;
      return [id, { x: offset(widths, column, GAP), y, width: widths[column] ?? 0, height }];
    }),
  );
}

/**
 * Breaks a name into lines, after a separator where there is one, so that none of it is cut off.
 * @param {string} text
 * @returns {string[]}
 */
const wrapped = (text) =>
  text.match(
    new RegExp(`.{1,${MAX_LINE_LENGTH}}$|.{1,${MAX_LINE_LENGTH - 1}}[/_. -]|.{1,${MAX_LINE_LENGTH}}`, "gsu"),
  ) ?? [""];

/** @param {Box} box */
const linesOf = ({ label, server }) => ({ title: wrapped(label), place: server ? wrapped(server) : [] });

/** @param {Box} box */
function sizeOf(box) {
  const { title, place } = linesOf(box);
  const letters = Math.max(...[...title, ...place].map((text) => text.length));
  // With room for any usual detail, so that a change of it does not move the boxes.
  const inner = Math.max(letters * LETTER_WIDTH, Math.max(13, detailOf(box).length) * DETAIL_LETTER_WIDTH);
  return {
    width: Math.ceil(inner) + 2 * PADDING.x,
    height: (title.length + place.length + 1) * LINE_HEIGHT + 2 * PADDING.y,
  };
}

/** @param {Box} box */
function detailOf({ kind, detail, rows, backlog, health }) {
  if (kind === "rule") return detail === "running" && health !== "well" ? String(health) : statusText(detail);
  if (backlog > 0) return `${whole(backlog)} waiting`;
  if (rows !== undefined) return `table, ${counted(rows, "row")}`;
  return kind === "topic" ? `${detail} topic` : detail;
}

/**
 * An edge's path, and a place for its label on the stretch that it has to itself.
 * @param {Frame} from
 * @param {Frame} to
 * @param {boolean} isMerging whether other edges end at the same box
 */
function courseOf(from, to, isMerging) {
  const start = { x: from.x + from.width, y: from.y + from.height / 2 };
  const end = { x: to.x, y: to.y + to.height / 2 };
  if (end.x < start.x) {
    const below = Math.max(from.y + from.height, to.y + to.height) + ROW_GAP / 2;
    const path = `M${start.x},${start.y} h12 V${below} H${end.x - 12} V${end.y} H${end.x}`;
    return { path, label: { x: (start.x + end.x) / 2, y: below + 4 } };
  }
  const bendStart = isMerging ? end.x - BEND - 7 : end.x - GAP;
  const middle = bendStart + BEND / 2;
  const path = `M${start.x},${start.y} H${bendStart} C${middle},${start.y} ${middle},${end.y} ${bendStart + BEND},${end.y} H${end.x}`;
  const shift = start.y === end.y ? 0 : BEND / 3;
  const label = isMerging
    ? { x: end.x - GAP / 2 - BEND / 3, y: start.y - 7 }
    : { x: end.x - GAP / 2 + shift, y: end.y - 7 };
  return { path, label };
}

/**
 * The address to which a box leads, if any.
 * @param {Box} box
 * @param {Edge[]} edges
 * @param {string | null} ownBroker
 */
function pageOf({ id, kind, label, detail, server }, edges, ownBroker) {
  // A watch follows a stream to another broker, but not an action. It would show this broker's topic of that name.
  if (server && server !== ownBroker && !edges.some(({ from }) => from === id)) return undefined;
  return new Map([
    ["rule", address("rules", { id: label })],
    ["table", address("tables", { name: label })],
    ["topic", address("topics", { filter: label, kind: detail })],
  ]).get(kind);
}

/**
 * @param {Box} box
 * @param {Frame} frame
 * @param {string} tone
 * @param {string | undefined} href
 */
function framed(box, { x, y, width, height }, tone, href) {
  const { kind, detail } = box;
  const { title, place } = linesOf(box);

  const isHalted = kind === "rule" && detail !== "running";
  const lines = [
    ...title.map((text) => ({ text, style: "label" })),
    ...place.map((text) => ({ text, style: "detail" })),
    { text: detailOf(box), style: "detail current" },
  ];
  const texts = lines.map(({ text, style }, index) =>
    svg("text", { x: x + width / 2, y: y + PADDING.y + 12 + index * LINE_HEIGHT, class: style }, text),
  );
  return svg(
    "a",
    { class: `box ${kind} ${tone} ${isHalted ? "halted" : ""}`, ...(href && { href }) },
    svg("rect", { x, y, width, height, rx: kind === "topic" ? 18 : 6 }),
    ...texts,
  );
}

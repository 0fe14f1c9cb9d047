// The live graph of sources, topics, rules and tables.

import { get } from "./api.js";
import { address, bar, field, fill, hint, html, keepFresh, link, svg } from "./dom.js";
import { statusText, toneOf } from "./health.js";
import { place } from "./layout.js";
import { remember } from "./location.js";
import { whole } from "./units.js";
import { counted, perSecond } from "./values.js";

/**
 * @typedef {{id: string, kind: string, label: string, detail: string, server?: string, rows?: number, backlog: number,
 *   health?: string}} Box
 * @typedef {{from: string, to: string, rate: number | null}} Edge
 * @typedef {{x: number, y: number, width: number, height: number}} Frame
 */

const GAP = 60;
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
    /** @type {{nodes: Box[], edges: Edge[], omittedRules: number}} */
    const { nodes, edges, omittedRules } = await get(`overview/flow?${query}`, signal);
    fill(
      drawing,
      nodes.length > 0 ? draw(nodes, edges) : hint("No rules here. ", link("See the overview.", "#/overview")),
    );
    fill(remark, omittedRules > 0 && hint(`${counted(omittedRules, "more rule")} not drawn; narrow them by id.`));
  });
  const key = hint("Into a rule go rows a second. Out of it go the messages a second that their receiver has taken.");
  return [bar(html("h1", {}, "Flow"), field("Find", filter)), problem, remark, drawing, key];
}

/**
 * @param {Box[]} boxes
 * @param {Edge[]} edges
 */
function draw(boxes, edges) {
  const frames = framesOf(boxes, edges);
  const all = [...frames.values()];
  const width = Math.max(...all.map((frame) => frame.x + frame.width)) + MARGIN + GAP / 4;
  const height = Math.max(...all.map((frame) => frame.y + frame.height)) + ROW_GAP;
  const kinds = new Map(boxes.map((box) => [box.id, box.kind]));
  const lines = edges.map((edge) => {
    const from = frames.get(edge.from);
    const to = frames.get(edge.to);
    return from && to && line(from, to, edge.rate, kinds.get(edge.to) === "rule");
  });
  const drawn = boxes.map((box, index) => all[index] && framed(box, all[index]));
  return svg("svg", { width, height }, ...lines, ...drawn);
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
 * @param {Frame} from
 * @param {Frame} to
 * @param {number | null} rate
 * @param {boolean} feedsRule
 */
function line(from, to, rate, feedsRule) {
  const start = { x: from.x + from.width, y: from.y + from.height / 2 };
  const end = { x: to.x, y: to.y + to.height / 2 };
  const bend = end.x - GAP * 0.7;
  const below = Math.max(from.y + from.height, to.y + to.height) + ROW_GAP / 2;
  const isForward = end.x > start.x;
  const course = isForward
    ? `H${end.x - GAP} C${bend},${start.y} ${end.x - GAP},${end.y} ${end.x - 8},${end.y}`
    : `h12 V${below} H${end.x - 12} V${end.y} H${end.x}`;
  // Edges that meet at one box have their labels at their other ends.
  const near = start.y === end.y || feedsRule ? end : start;
  const label = isForward
    ? { x: end.x - GAP / 2, y: (rate === null ? (start.y + end.y) / 2 + 10 : start.y < end.y ? end.y : near.y) - 7 }
    : { x: (start.x + end.x) / 2, y: below + 4 };
  const text = rate === null ? (feedsRule ? "join" : "some") : perSecond(rate);
  return svg(
    "g",
    { class: `edge ${rate === null ? "uncounted" : rate > 0 ? "busy" : "idle"}` },
    svg("path", { d: `M${start.x},${start.y} ${course}` }),
    svg("path", { class: "tip", d: `M${end.x - 8},${end.y - 4} l8,4 l-8,4 z` }),
    svg("text", { ...label, class: rate === null ? "" : "current" }, text),
  );
}

/**
 * @param {Box} box
 * @param {Frame} frame
 */
function framed(box, { x, y, width, height }) {
  const { kind, label, detail, backlog, health } = box;
  const { title, place } = linesOf(box);
  const tone = health ? (health === "well" ? "" : toneOf(health)) : backlog > 0 ? "warning" : "";
  const isHalted = kind === "rule" && detail !== "running";
  const href = new Map([
    ["rule", address("rules", { id: label })],
    ["table", address("tables", { name: label })],
    ["topic", address("topics", { filter: label, kind: detail })],
  ]).get(kind);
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

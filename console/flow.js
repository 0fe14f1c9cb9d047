// The live graph of sources, topics, rules and tables.

import { get } from "./api.js";
import { address, field, fill, hint, html, keepFresh, svg } from "./dom.js";
import { place } from "./layout.js";
import { Rate, counted, perSecond } from "./values.js";

/**
 * @typedef {{id: string, kind: string, label: string, detail: string, rows?: number, backlog: number,
 *   errors: number, health?: string}} Box
 * @typedef {{from: string, to: string, rows: number | null}} Edge
 * @typedef {{x: number, y: number}} Point
 */

const [WIDTH, HEIGHT, GAP, SPACING, MARGIN] = [138, 52, 52, 76, 14];
const LONGEST_LABEL = 18;

/** @type {import("./main.js").Page} */
export function flowPage(_parameters, leaving) {
  const filter = html("input", { type: "search", placeholder: "part of an id" });
  const [drawing, remark] = [html("div", { className: "flow scroll" }), html("div")];
  /** @type {Map<string, Rate>} */
  let rates = new Map();

  const problem = keepFresh(leaving, async () => {
    /** @type {{nodes: Box[], edges: Edge[], omittedRules: number}} */
    const { nodes, edges, omittedRules } = await get(`overview/flow?${new URLSearchParams({ rules: filter.value })}`);
    const earlier = rates;
    rates = new Map();
    const measured = edges.map((edge, index) => {
      const key = JSON.stringify([edge.from, edge.to, index]);
      const rate = earlier.get(key) ?? new Rate(4);
      rates.set(key, rate);
      return { ...edge, rate: edge.rows === null ? undefined : rate.read(edge.rows) };
    });
    const start = html("a", { href: "#/sql" }, "Write a query and save it as a rule.");
    fill(drawing, nodes.length > 0 ? draw(nodes, measured) : hint("No rules here. ", start));
    fill(remark, omittedRules > 0 && hint(`${counted(omittedRules, "more rule")} not drawn; narrow them by id.`));
  });
  return [html("div", { className: "bar" }, html("h1", {}, "Flow"), field("Rules", filter)), problem, remark, drawing];
}

/**
 * @param {Box[]} boxes
 * @param {(Edge & {rate?: number})[]} edges
 */
function draw(boxes, edges) {
  const places = place(
    boxes.map((box) => box.id),
    edges,
  );
  const corner = (/** @type {string} */ id) => {
    const { column, row } = places.get(id) ?? { column: 0, row: 0 };
    return { x: MARGIN + column * (WIDTH + GAP), y: MARGIN + row * SPACING };
  };
  const corners = boxes.map((box) => corner(box.id));
  const width = Math.max(...corners.map(({ x }) => x)) + WIDTH + MARGIN;
  const height = Math.max(...corners.map(({ y }) => y)) + HEIGHT + 2 * MARGIN;
  return svg(
    "svg",
    { width, height },
    ...edges.map((edge) => line(corner(edge.from), corner(edge.to), edge)),
    ...boxes.map((box) => frame(box, corner(box.id))),
  );
}

/**
 * @param {Point} from
 * @param {Point} to
 * @param {Edge & {rate?: number}} edge
 */
function line(from, to, { rows, rate }) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const below = Math.max(from.y, to.y) + HEIGHT + (SPACING - HEIGHT) / 2;
  const bend = x2 - GAP / 2;
  const course =
    x2 > x1 ? `H${x2 - GAP} C${bend},${y1} ${bend},${y2} ${x2},${y2}` : `h12 V${below} H${x2 - 12} V${y2} H${x2}`;
  const label = { x: x2 > x1 ? bend : (x1 + x2) / 2, y: x2 <= x1 ? below - 6 : y1 === y2 ? y1 - 9 : (y1 + y2) / 2 + 4 };
  return svg(
    "g",
    { class: `edge ${rows === null ? "lookup" : rate ? "busy" : "idle"}` },
    svg("path", { d: `M${x1},${y1} ${course}` }),
    svg("path", { class: "tip", d: `M${x2 - 6},${y2 - 4} l6,4 l-6,4 z` }),
    svg("text", label, rows === null ? "join" : rate === undefined ? "" : perSecond(rate)),
  );
}

/**
 * @param {Box} box
 * @param {Point} corner
 */
function frame({ kind, label, detail, rows, backlog, errors, health }, { x, y }) {
  const troubles = [
    health !== "well" && health,
    backlog > 0 && `backlog ${backlog}`,
    errors > 0 && counted(errors, "error"),
  ].filter(Boolean);
  const usual = rows === undefined ? (kind === "topic" ? `${detail} topic` : detail) : `table, ${counted(rows, "row")}`;
  const isHalted = kind === "rule" && detail !== "running";
  const letters = [...label];
  const short = letters.length > LONGEST_LABEL ? `${letters.slice(0, LONGEST_LABEL - 1).join("")}…` : label;
  /** @type {Record<string, string>} */
  const pages = {
    rule: address("rules", { id: label }),
    table: address("tables", { name: label }),
    topic: address("topics", { filter: label, kind: detail }),
  };
  const href = pages[kind];
  return svg(
    "a",
    { class: `box ${kind} ${isHalted ? "halted" : troubles.length > 0 ? "troubled" : ""}`, ...(href && { href }) },
    svg("title", {}, [label, usual, ...troubles].join("\n")),
    svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: kind === "topic" ? HEIGHT / 2 : 6 }),
    svg("text", { x: x + WIDTH / 2, y: y + 22 }, short),
    svg("text", { x: x + WIDTH / 2, y: y + 39, class: "detail" }, (!isHalted && troubles[0]) || usual),
  );
}

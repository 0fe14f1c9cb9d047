// What may come at the caret: streams and tables, their columns, functions and keywords.

import { events, get } from "./api.js";
import { KEYWORDS, sqlName, tokensOf, wordsOf } from "./sql-text.js";

/**
 * @typedef {{name: string, kind: string, connector: string, sql: string, file: string | null,
 *   columns: {name: string, type: string | null}[], rules: string[]}} Relation
 * @typedef {{name: string, signature: string, doc: string}} BuiltIn
 * @typedef {{name: string, text: string, detail: string, doc?: string}} Completion `text` is what is inserted
 */

const MAX_COMPLETIONS = 50;
const SAMPLING_MS = 30_000;
/** Looking into these costs nothing. Any other source would be polled, or read from its start. */
const PUSHED_CONNECTORS = ["mqtt", "memory"];

/** @type {BuiltIn[]} */
const WINDOWS = [
  ["TumblingWindow", "unit, length", "Windows of one length, end to end. The units are ms, ss, mi, hh and dd."],
  ["HoppingWindow", "unit, length, hop", "Windows of one length, which overlap."],
  ["SlidingWindow", "unit, length", "A window that ends at each row."],
  ["SessionWindow", "unit, length, timeout", "A window that ends after a silence."],
  ["CountWindow", "count[, every]", "Windows of so many rows."],
].map(([name = "", parameters, doc = ""]) => ({ name, signature: `${name}(${parameters})`, doc }));

/**
 * The columns that this tab has seen in the messages of streams that declare none.
 * @type {Map<string, string[]>}
 */
export const seenColumns = new Map();

export class Vocabulary {
  /** @type {Relation[]} */
  #relations = [];
  /** @type {BuiltIn[]} */
  #functions = [];
  /** @type {Set<string>} */
  #sampled = new Set();
  #leaving;

  /** @param {AbortSignal} leaving */
  constructor(leaving) {
    this.#leaving = leaving;
    this.load();
  }

  /** Without an answer there are fewer completions, and the page's own requests report the failure. */
  async load() {
    const answers = Promise.all([get("overview/relations", this.#leaving), get("overview/functions", this.#leaving)]);
    const [relations, functions] = await answers.catch(() => [[], []]);
    this.#relations = relations;
    this.#functions = [...functions, ...WINDOWS];
  }

  /**
   * @param {string} sql
   * @param {number} caret
   * @param {boolean} isAskedFor otherwise there are completions only for a word that is begun and not complete
   * @returns {{start: number, completions: Completion[]}} `start` is where the word begins that they replace
   */
  completionsAt(sql, caret, isAskedFor) {
    const last = tokensOf(sql.slice(0, caret)).at(-1);
    const isWord = last?.kind === "name" || last?.kind === "keyword";
    const start = isWord ? last.start : caret;
    const typed = sql.slice(start, caret).replace(/^`/, "").toLowerCase();
    const before = wordsOf(sql.slice(0, start)).map(({ text }) => text);
    const previous = before.at(-1)?.toUpperCase() ?? "";
    const isNamingInput = previous === "FROM" || previous === "JOIN" || /table\($/i.test(before.slice(-2).join(""));
    const isInText = last?.kind === "string" || last?.kind === "comment" || last?.kind === "number";
    const isInvited = isAskedFor || typed !== "" || sql[caret - 1] === "." || (isNamingInput && sql[caret - 1] === " ");
    if (isInText || previous === "AS" || !isInvited) return { start, completions: [] };

    const all = isNamingInput
      ? this.#inputs()
      : previous === "."
        ? this.#columns(sql, before.at(-2))
        : [...this.#columns(sql), ...keywords(), ...this.#calls()];
    const fitting = all.filter(({ name }) => name.toLowerCase().startsWith(typed));
    const isComplete = fitting.some(({ name }) => name.toLowerCase() === typed);
    return { start, completions: isComplete && !isAskedFor ? [] : fitting.slice(0, MAX_COMPLETIONS) };
  }

  #inputs() {
    return this.#relations.filter(isNameable).map(({ name, kind }) => ({ name, text: sqlName(name), detail: kind }));
  }

  #calls() {
    return this.#functions.map(({ name, signature, doc }) => {
      const text = signature.endsWith("()") ? signature : `${name}(`;
      return { name, text, detail: signature.slice(name.length), doc };
    });
  }

  /**
   * The columns of the inputs that the query names, or of all while it names none.
   * @param {string} sql
   * @param {string} [qualifier] the input or alias before a dot
   */
  #columns(sql, qualifier) {
    const words = wordsOf(sql)
      .map(({ text }) => text.replaceAll("`", ""))
      .filter((word) => word.toUpperCase() !== "AS");
    const isMeant = (/** @type {Relation} */ { name }) =>
      words.some((word, index) => word === name && [undefined, name, words[index + 1]].includes(qualifier));
    const named = this.#relations.filter(isMeant);
    named.forEach((relation) => this.#sample(relation));
    const columns = (named.length > 0 || qualifier ? named : this.#relations).flatMap(({ name: input, columns }) => {
      const seen = (seenColumns.get(input) ?? []).map((name) => ({ name, type: null }));
      const known = [...seen, ...columns].filter(isNameable);
      return known.map(({ name, type }) => ({ name, text: sqlName(name), detail: type ?? `column of ${input}` }));
    });
    return [...new Map(columns.map((column) => [column.name, column])).values()];
  }

  /**
   * Learns the columns of a stream that no rule reads yet from its next message.
   * @param {Relation} relation
   */
  async #sample({ name, kind, connector, columns }) {
    const isKnown = columns.length > 0 || seenColumns.has(name) || this.#sampled.has(name);
    if (isKnown || kind !== "stream" || !PUSHED_CONNECTORS.includes(connector)) return;
    this.#sampled.add(name);
    const signal = AbortSignal.any([this.#leaving, AbortSignal.timeout(SAMPLING_MS)]);
    try {
      for await (const event of events("sql/live", { sql: `SELECT * FROM ${sqlName(name)}` }, signal)) {
        if (event.name === "message") return void seenColumns.set(name, Object.keys(event.data));
      }
    } catch {
      // A quiet stream has no columns to offer.
    }
  }
}

/** @param {{name: string}} named */
const isNameable = ({ name }) => !name.includes("`");

const keywords = () => [...KEYWORDS].map((name) => ({ name, text: name, detail: "" }));

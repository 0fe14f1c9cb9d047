// What may come at the caret: streams and tables, their columns, functions and keywords.

import { events, get } from "./api.js";
import { KEYWORDS, sqlName, tokensOf, wordsOf } from "./sql-text.js";

/**
 * @typedef {{name: string, kind: string, connector: string, sql: string, file: string | null,
 *   columns: {name: string, type: string | null}[], rules: string[]}} Relation
 * @typedef {{name: string, signature: string, doc: string}} BuiltIn
 * @typedef {{name: string, inputs: string[]}} UndeclaredColumn
 * @typedef {{name: string, text: string, detail: string, doc?: string}} Completion `text` is what is inserted
 */

const MAX_COMPLETIONS = 50;
const MAX_COLUMNS_NAMED = 12;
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
  #firstLoad;

  /** @param {AbortSignal} leaving */
  constructor(leaving) {
    this.#leaving = leaving;
    this.#firstLoad = this.load();
  }

  /** Without an answer there are fewer completions, and the page's own requests report the failure. */
  async load() {
    const read = (/** @type {string} */ path) => get(path, this.#leaving).catch(() => []);
    const paths = ["overview/relations", "overview/functions", "udf/javascript"];
    const [relations, functions, scripts] = await Promise.all(paths.map(read));
    const own = scripts.map((/** @type {string} */ name) => ({ name, signature: `${name}(…)`, doc: "In JavaScript." }));
    this.#relations = relations;
    this.#functions = [...own, ...functions, ...WINDOWS];
  }

  /**
   * A warning for each column that the known rows of its inputs lack. The server takes such a slip for a null.
   * @param {UndeclaredColumn[]} columns
   */
  async warningsFor(columns) {
    await this.#firstLoad;
    const warnings = columns.flatMap(({ name, inputs }) => {
      const relations = this.#relations.filter((relation) => inputs.includes(relation.name));
      relations.forEach((relation) => this.#sample(relation));
      const namesByInput = relations.map((relation) => knownColumns(relation).map((column) => column.name));
      const names = [...new Set(namesByInput.flat())];
      const isUnknown = relations.length < inputs.length || namesByInput.some((known) => known.length === 0);
      if (isUnknown || names.length === 0 || names.includes(name)) return [];
      const seen = quoted(names.slice(0, MAX_COLUMNS_NAMED)) + (names.length > MAX_COLUMNS_NAMED ? " and more" : "");
      return [`\`${name}\` has not been seen in ${quoted(inputs)}, and is null where it is absent. Seen: ${seen}.`];
    });
    return [...new Set(warnings)];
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
    const columns = (named.length > 0 || qualifier ? named : this.#relations).flatMap((relation) =>
      knownColumns(relation)
        .filter(isNameable)
        .map(({ name, type }) => ({ name, text: sqlName(name), detail: type ?? `column of ${relation.name}` })),
    );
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
        if (event.name !== "message") continue;
        const names = Object.keys(event.data);
        // A row that failed comes as its error.
        if (names.join() !== "error") return void seenColumns.set(name, names);
      }
    } catch {
      // A quiet stream has no columns to offer.
    }
  }
}

/** @param {Relation} relation */
function knownColumns({ name, columns }) {
  const seen = (seenColumns.get(name) ?? []).map((column) => ({ name: column, type: null }));
  return [...seen, ...columns];
}

/** @param {string[]} names */
const quoted = (names) => names.map((name) => `\`${name}\``).join(", ");

/** @param {{name: string}} named */
const isNameable = ({ name }) => !name.includes("`");

const keywords = () => [...KEYWORDS].map((name) => ({ name, text: name, detail: "" }));

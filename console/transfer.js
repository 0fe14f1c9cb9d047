// The dialogs that import a file into a table, after a preview, and download a table.

import { call, request } from "./api.js";
import { Notice, button, download, field, hint, html } from "./dom.js";
import { columnsOf, frame, jsonCell } from "./grid.js";
import { cellsOf, itemsOf } from "./json-text.js";
import { counted } from "./values.js";
import { openDialog } from "./viewer.js";

/**
 * @typedef {import("./tables.js").Summary} Summary
 * @typedef {{added: number, changed: number, unchanged: number, outdated: number, deleted: number}} Effects
 */

/** The import's settings for a file that can be read in two ways, with the label of each value. */
const SETTINGS = {
  delimiter: { ",": "comma", ";": "semicolon", "\t": "tab", "|": "bar" },
  decimal: { point: "point: 1,234.5", comma: "comma: 1.234,5" },
  dates: {
    dmy: "dmy: day first",
    mdy: "mdy: month first",
    ymd: "ymd: year first",
    serial: "serial: day numbers",
    verbatim: "verbatim: as they are",
  },
  encoding: Object.fromEntries(
    "utf-8 utf-16le utf-16be windows-1250 windows-1251 windows-1252 windows-1254 macintosh gbk big5 shift_jis euc-kr"
      .split(" ")
      .map((name) => [name, name]),
  ),
};

/** @param {Record<string, string>} labels by value */
function setting(labels) {
  const options = Object.entries({ "": "detect", ...labels }).map(([value, label]) => html("option", { value }, label));
  return html("select", {}, ...options);
}

/** Imports a file. Only what has been previewed can be imported: the same bytes, with the same settings. */
export class ImportForm {
  #picker = html("input", { type: "file" });
  #replaces = html("input", { type: "checkbox" });
  #settings = Object.entries(SETTINGS).map(([name, labels]) => ({ name, control: setting(labels) }));
  #preview = html("div");
  #notice = new Notice();
  #import = Object.assign(
    button("Import", () => this.#commit(), "main"),
    { disabled: true },
  );
  #controls = html("fieldset");
  /** @type {Promise<Blob> | undefined} a copy, since the file may be saved again after its preview */
  #file;
  #previewing = new AbortController();
  #dialog;

  /**
   * @param {Summary} summary
   * @param {(report: string) => void} onImported
   */
  constructor(summary, onImported) {
    this.summary = summary;
    this.onImported = onImported;
    const settings = this.#settings.map(({ name, control }) =>
      field(
        name.replace(/^./, (it) => it.toUpperCase()),
        control,
      ),
    );
    this.#controls.append(
      html("div", { className: "bar" }, field("File", this.#picker)),
      html("div", { className: "import-settings" }, ...settings),
      html("label", {}, this.#replaces, html("span", {}, "Delete the rows that the file lacks")),
    );
    this.#controls.onchange = ({ target }) => {
      if (target === this.#picker)
        this.#file = this.#picker.files?.[0]?.arrayBuffer().then((bytes) => new Blob([bytes]));
      this.#check();
    };
    // Choosing the same file again, once it is mended, must count as a change.
    this.#picker.onclick = () => {
      this.#picker.value = "";
      this.#file = undefined;
      this.#check();
    };
    const cancel = button("Cancel", () => this.#dialog.close());
    this.#dialog = openDialog(
      `Import into ${summary.name}`,
      html("div", { className: "dialog-body" }, this.#controls, this.#preview),
      this.#notice.element,
      html("div", { className: "bar dialog-commands" }, cancel, this.#import),
    );
    this.#dialog.classList.add("wide");
    this.#dialog.addEventListener("close", () => this.#previewing.abort());
    this.#check();
  }

  /** @param {string} route */
  #path(route) {
    const chosen = this.#settings.filter(({ control }) => control.value !== "");
    const parameters = new URLSearchParams(chosen.map(({ name, control }) => [name, control.value]));
    parameters.set("replace", String(this.#replaces.checked));
    return `tables/${encodeURIComponent(this.summary.name)}/${route}?${parameters}`;
  }

  async #check() {
    this.#previewing.abort();
    this.#previewing = new AbortController();
    const { signal } = this.#previewing;
    const file = this.#file;
    this.#import.disabled = true;
    this.#notice.say("");
    const formats = "CSV with a header, .xlsx, JSON or JSON Lines. Nothing changes until you press Import.";
    this.#preview.replaceChildren(hint(file ? "Checking the file…" : formats));
    if (!file) return;
    await this.#notice.attempt(async () => {
      const reply = await call("POST", this.#path("import/preview"), await file, signal);
      signal.throwIfAborted();
      this.#preview.replaceChildren(...previewOf(reply, this.summary));
      this.#import.disabled = false;
    });
    if (!signal.aborted && this.#import.disabled) this.#preview.replaceChildren();
  }

  async #commit() {
    this.#import.disabled = this.#controls.disabled = true;
    await this.#notice.attempt(async () => {
      const { rows, written, deleted } = JSON.parse(await call("POST", this.#path("import"), await this.#file));
      const sentences = [
        `${counted(written, "row")} imported.`,
        written < rows && `${counted(rows - written, "row")} lost to a higher version.`,
        deleted > 0 && `${counted(deleted, "row")} deleted.`,
      ];
      this.#dialog.close();
      this.onImported(sentences.filter(Boolean).join(" "));
    });
    this.#import.disabled = this.#controls.disabled = false;
  }
}

/**
 * @param {string} reply
 * @param {Summary} summary
 */
function previewOf(reply, summary) {
  /** @type {{effects: Effects, warnings: string[]}} */
  const { effects, warnings } = JSON.parse(reply);
  const rows = itemsOf(cellsOf(reply).get("rows") ?? "[]").map(cellsOf);
  /** @type {(count: number, label: string, tone?: string) => HTMLElement | false} */
  const effect = (count, label, tone = "") =>
    count > 0 && html("span", { className: `badge ${tone}` }, `${count.toLocaleString("en")} ${label}`);
  const total = effects.added + effects.changed + effects.unchanged + effects.outdated;
  const counts = html(
    "p",
    { className: "effects" },
    `The file has ${counted(total, "row")}. `,
    effect(effects.added, "to add", "good"),
    effect(effects.changed, "to change", "warning"),
    effect(effects.unchanged, "the same"),
    effect(effects.outdated, "of an older version"),
    effect(effects.deleted, "to delete", "bad"),
  );
  const warning = new Notice();
  warning.say(warnings.join("\n"), "warning");
  if (rows.length === 0) return [counts, warning.element];
  const types = new Map(summary.columns);
  const columns = columnsOf(rows);
  const head = html("tr", {}, ...columns.map((name) => html("th", {}, name)));
  const lines = rows.map((row) =>
    html("tr", {}, ...columns.map((name) => html("td", {}, jsonCell(row.get(name), name, types.get(name))))),
  );
  const caption = hint(rows.length < total ? `The first ${rows.length}, as` : "As", " the table will have them:");
  return [counts, warning.element, caption, frame(head, html("tbody", {}, ...lines))];
}

/** @param {string} table */
export function openDownload(table) {
  const notice = new Notice();
  const leaving = new AbortController();
  /** @type {(label: string, format: string, className?: string) => HTMLElement} */
  const offer = (label, format, className) => {
    const save = async () => {
      notice.say("Downloading…");
      const path = `tables/${encodeURIComponent(table)}/export?format=${format}`;
      const response = await request("GET", path, undefined, leaving.signal);
      const file = await response.blob().catch(() => {
        throw new Error("The download broke off, so nothing was saved.");
      });
      download(`${table}.${format}`, file);
      dialog.close();
    };
    return button(label, () => notice.attempt(save), className);
  };
  const cancel = button("Cancel", () => dialog.close());
  const dialog = openDialog(
    `Download ${table}`,
    hint("Every row, whatever the search. CSV is for spreadsheets, and JSON keeps every type."),
    notice.element,
    html("div", { className: "bar dialog-commands" }, cancel, offer("JSON", "json"), offer("CSV", "csv", "main")),
  );
  dialog.addEventListener("close", () => leaving.abort());
}

// Calls the REST routes. When the server wants credentials, it asks the user for a token.

import { field, form, hint, html } from "./dom.js";
import { parse } from "./values.js";

const TOKEN_KEY = "brooklet-token";

/** @type {Promise<void> | undefined} */
let signingIn;

/** @param {string} reason */
function signIn(reason) {
  signingIn ??= new Promise((resolve) => {
    // What a header cannot carry is turned down by the form.
    const token = html("input", { type: "password", required: true, pattern: "[ -~]+", className: "wide" });
    const submit = () => {
      sessionStorage.setItem(TOKEN_KEY, token.value.trim());
      dialog.close();
    };
    const entry = form(submit, field("Token", token), html("button", { className: "main" }, "Sign in"));
    const dialog = html("dialog", {}, html("h2", {}, "This gateway needs a token"), hint(reason), entry);
    dialog.onclose = () => {
      dialog.remove();
      signingIn = undefined;
      resolve();
    };
    document.body.append(dialog);
    dialog.showModal();
  });
  return signingIn;
}

/**
 * @param {string} method
 * @param {string} path from the server's root, which a proxy may have moved
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 */
async function request(method, path, body, signal) {
  for (;;) {
    const token = sessionStorage.getItem(TOKEN_KEY);
    const headers = token ? { authorization: `Bearer ${token}` } : undefined;
    const response = await fetch(`../${path}`, { method, headers, signal, body: JSON.stringify(body) }).catch(lost);
    if (response.ok) return response;
    const reason = reasonIn(await response.text()) || `The server answered ${response.status}.`;
    if (response.status !== 401) throw new Error(reason);
    if (token === sessionStorage.getItem(TOKEN_KEY)) await signIn(token ? reason : "It is kept until this tab closes.");
  }
}

/**
 * @param {unknown} error
 * @returns {never}
 */
function lost(error) {
  throw error instanceof TypeError ? new Error("The server does not answer. Is it still running?") : error;
}

/** @param {string} reply */
function reasonIn(reply) {
  try {
    return String(JSON.parse(reply).message ?? reply);
  } catch {
    return reply;
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 */
export const call = async (method, path, body) => (await request(method, path, body)).text();

/** @param {string} path */
export const get = async (path) => parse(await call("GET", path));

/**
 * @param {string} sql
 * @returns {Promise<Outcome & {earlier?: Outcome[]}>}
 * @typedef {{rows?: import("./values.js").Row[], changed?: number, message?: string}} Outcome
 */
export const runSql = async (sql) => parse(await call("POST", "sql", { sql }));

/**
 * Server-sent events, up to the one named `end`. `EventSource` could send neither a token nor a body.
 * @param {string} path
 * @param {unknown} body with one, the request is a POST
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<{name: string, data: any}>}
 */
export async function* events(path, body, signal) {
  const response = await request(body === undefined ? "GET" : "POST", path, body, signal);
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let [rest, name] = ["", "message"];
  for (let piece; (piece = (await reader?.read().catch(lost))?.value) !== undefined;) {
    const lines = (rest + piece).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) {
      if (line === "") name = "message";
      if (line.startsWith("event: ")) name = line.slice("event: ".length);
      if (!line.startsWith("data: ")) continue;
      const data = parse(line.slice("data: ".length));
      if (name === "end" && data.error) throw new Error(data.error);
      if (name === "end") return;
      yield { name, data };
    }
  }
  throw new Error("The server has closed the connection.");
}

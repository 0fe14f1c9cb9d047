// Calls the REST routes. When the server wants credentials, it has the user asked for a token.

import { cellsOf, itemsOf } from "./json-text.js";
import { openSocket } from "./socket.js";
import { parse } from "./values.js";

const TOKEN_KEY = "brooklet-token";
const UNAUTHORIZED = 401;
/** The status of an `ApiError` where the server said nothing. */
export const NO_ANSWER = 0;

/** A refusal by the server, or the lack of an answer. */
export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status
   * @param {any} [body] the reply, if it is JSON
   */
  constructor(message, status, body) {
    super(message);
    this.status = status;
    this.body = body;
  }
}

/** @type {(reason: string) => Promise<string>} */
let askForToken = () => Promise.reject(new ApiError("This gateway needs a token.", UNAUTHORIZED));
/** @type {Promise<void> | undefined} */
let signingIn;

/** @param {typeof askForToken} ask is told why the last token was refused, or "" if there was none */
export function onSignIn(ask) {
  askForToken = ask;
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;

export const signOut = () => sessionStorage.removeItem(TOKEN_KEY);

/**
 * Requests that are refused together share one question.
 * @param {string} reason
 */
function signIn(reason) {
  signingIn ??= askForToken(reason)
    .then((token) => sessionStorage.setItem(TOKEN_KEY, token.trim()))
    .finally(() => (signingIn = undefined));
  return signingIn;
}

/**
 * Sends a request until it has a token that the server takes.
 * @param {(token: string | null) => Promise<Response>} send
 */
async function authorized(send) {
  for (;;) {
    const token = sessionStorage.getItem(TOKEN_KEY);
    const response = await send(token).catch(lost);
    if (response.ok) return response;
    const refusal = refusalIn(await response.text().catch(lost), response.status);
    if (response.status !== UNAUTHORIZED) throw refusal;
    if (token === sessionStorage.getItem(TOKEN_KEY)) await signIn(token ? refusal.message : "");
  }
}

/**
 * @param {string} method
 * @param {string} path from the server's root, which a proxy may have moved
 * @param {unknown} body a `Blob` is sent as it is, and anything else as JSON
 * @param {AbortSignal | undefined} signal
 * @param {string | null} token
 */
function send(method, path, body, signal, token) {
  const headers = token ? { authorization: `Bearer ${token}` } : undefined;
  return fetch(`../${path}`, { method, headers, signal, body: body instanceof Blob ? body : JSON.stringify(body) });
}

/**
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 */
export const request = (method, path, body, signal) => authorized((token) => send(method, path, body, signal, token));

/**
 * @param {unknown} error
 * @returns {never}
 */
function lost(error) {
  throw error instanceof TypeError
    ? new ApiError("The server does not answer. Is it still running?", NO_ANSWER)
    : error;
}

/**
 * @param {string} reply
 * @param {number} status
 */
function refusalIn(reply, status) {
  try {
    const body = JSON.parse(reply);
    return new ApiError(String(body.message ?? reply), status, body);
  } catch {
    return new ApiError(reply.trim() || `The server answered ${status}.`, status);
  }
}

/**
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 * @param {AbortSignal} [signal]
 */
export const call = async (method, path, body, signal) =>
  (await request(method, path, body, signal)).text().catch(lost);

/**
 * @param {string} path
 * @param {AbortSignal} [signal]
 */
export const get = async (path, signal) => parse(await call("GET", path, undefined, signal));

/**
 * @typedef {object} Outcome what one statement answered
 * @property {import("./values.js").Row[]} [rows]
 * @property {import("./json-text.js").Cells[]} [cells] the same rows, with their exact digits and order
 * @property {number} [changed]
 * @property {string} [message]
 * @property {Outcome[]} [earlier] the outcomes of the statements before it
 */

/**
 * @param {string} sql
 * @param {AbortSignal} [signal]
 */
export const runSql = async (sql, signal) => outcomeIn(await call("POST", "sql?columns=selected", { sql }, signal));

/**
 * @param {string} reply
 * @returns {Outcome}
 */
function outcomeIn(reply) {
  const members = cellsOf(reply);
  const rows = members.get("rows");
  const earlier = members.get("earlier");
  return {
    ...parse(reply),
    ...(rows && { cells: itemsOf(rows).map(cellsOf) }),
    ...(earlier && { earlier: itemsOf(earlier).map(outcomeIn) }),
  };
}

/** One server-sent event. Its JSON is parsed only on demand, since most of a flood is never shown. */
export class ServerEvent {
  /** @type {any} */
  #data;

  /**
   * @param {string} name "message" where the server gave none
   * @param {string} text
   */
  constructor(name, text) {
    this.name = name;
    this.text = text;
  }

  get data() {
    return (this.#data ??= parse(this.text));
  }
}

/**
 * The events of a topic watch or a live query, up to the one named `end`.
 * @param {string} path
 * @param {unknown} body with one, the request is a POST
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<ServerEvent>}
 */
export async function* events(path, body, signal) {
  const method = body === undefined ? "GET" : "POST";
  // A proxy that passes no WebSockets still passes the plain request.
  const response = await authorized(
    async (token) => (await openSocket(path, body, token, signal)) ?? send(method, path, body, signal, token),
  );
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  let name = "message";
  try {
    for (let piece; (piece = (await reader?.read().catch(lost))?.value) !== undefined;) {
      const lines = piece.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop() ?? "";
      for (const line of lines) {
        signal.throwIfAborted();
        if (line === "") name = "message";
        if (line.startsWith("event: ")) name = line.slice("event: ".length);
        if (!line.startsWith("data: ")) continue;
        const event = new ServerEvent(name, line.slice("data: ".length));
        if (name === "end" && event.data.error) throw new Error(event.data.error);
        if (name === "end") return;
        yield event;
      }
    }
  } finally {
    reader?.cancel().catch(() => {});
  }
  throw new ApiError("The server has closed the connection.", NO_ANSWER);
}

// A long reply over a WebSocket, of which a browser allows many, where it allows six requests to one server.
// `src/api/socket.rs` has the protocol.

const PING_MS = 4000;
/** So many pings without any answer mean that the link is dead. */
const MAX_UNANSWERED_PINGS = 3;
/** A flood is read no faster than this, so the page stays responsive. The server counts what it then leaves out. */
const MAX_BYTES_PER_MS = 4000;

/**
 * Answers as `fetch` does, and fails as that does, with a `TypeError`.
 * @param {string} path
 * @param {unknown} body
 * @param {string | null} token
 * @param {AbortSignal} signal
 * @returns {Promise<Response | undefined>} nothing if no WebSocket could be opened
 */
export async function openSocket(path, body, token, signal) {
  const connection = new Connection(JSON.stringify({ path: `/${path}`, token, body: JSON.stringify(body) }), signal);
  const status = await connection.next();
  if (status === undefined) return undefined;
  const pace = new Pace();
  const pieces = new ReadableStream({
    async pull(controller) {
      await pace.wait();
      const piece = await connection.next();
      if (!(piece instanceof ArrayBuffer)) return controller.close();
      pace.count(piece.byteLength);
      controller.enqueue(new Uint8Array(piece));
      connection.send("more");
    },
    cancel: () => connection.close(),
  });
  return new Response(pieces, { status: Number(status) });
}

/** A WebSocket whose messages are awaited in turn, and which notices a link that has gone silent. */
class Connection {
  #socket = new WebSocket(new URL("socket", location.href).href.replace(/^http/, "ws"));
  /** @type {(string | ArrayBuffer)[]} */
  #received = [];
  #wake = () => {};
  #unansweredPings = 0;
  #pings = setInterval(() => this.#ping(), PING_MS);
  #closing = new AbortController();
  /** @type {unknown} */
  #failure;

  /**
   * @param {string} subscription
   * @param {AbortSignal} signal
   */
  constructor(subscription, signal) {
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onopen = () => this.send(subscription);
    this.#socket.onclose = () => this.close();
    this.#socket.onmessage = ({ data }) => {
      this.#unansweredPings = 0;
      if (data !== "pong") this.#received.push(data);
      this.#wake();
    };
    signal.addEventListener("abort", () => this.close(signal.reason), { signal: this.#closing.signal });
    if (signal.aborted) this.close(signal.reason);
  }

  /** The next message, or nothing once the socket has closed. */
  async next() {
    while (this.#received.length === 0 && !this.#closing.signal.aborted) {
      await new Promise((resolve) => (this.#wake = () => resolve(undefined)));
    }
    if (this.#failure) throw this.#failure;
    return this.#received.shift();
  }

  /** @param {string} text */
  send(text) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(text);
  }

  /** @param {unknown} [failure] */
  close(failure) {
    this.#failure ??= failure;
    this.#closing.abort();
    clearInterval(this.#pings);
    this.#socket.close();
    this.#wake();
  }

  #ping() {
    if (this.#unansweredPings++ < MAX_UNANSWERED_PINGS) this.send("ping");
    else this.close(new TypeError("The link is silent."));
  }
}

/** Spreads reading over time. */
class Pace {
  /** When the bytes so far are paid for. */
  #due = 0;

  /** @param {number} bytes */
  count(bytes) {
    this.#due = Math.max(this.#due, performance.now()) + bytes / MAX_BYTES_PER_MS;
  }

  /** Lets short debts pass, since a timer takes milliseconds, and far longer in a hidden tab. */
  async wait() {
    const debt = this.#due - performance.now();
    if (debt > 50) await new Promise((resolve) => setTimeout(resolve, debt));
  }
}

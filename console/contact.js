// Notices when the server stops answering, so that no page goes on showing old figures as present ones.

import { call } from "./api.js";
import { fill, html } from "./dom.js";
import { timeOf } from "./values.js";

const PAUSE_MS = 1000;
const TIMEOUT_MS = 2500;

/** @param {Element} banner while it has the class `outdated`, the style sheet hides all that claims to be live */
export async function watchContact(banner) {
  /** @type {number | undefined} */
  let lastAnswer;
  for (;;) {
    if (!document.hidden) {
      const isAnswered = await ping();
      if (isAnswered) lastAnswer = Date.now();
      const age = lastAnswer !== undefined && ` What you see is from ${timeOf(lastAnswer)}.`;
      banner.classList.toggle("outdated", !isAnswered);
      if (isAnswered) fill(banner);
      else fill(banner, html("strong", {}, "The server does not answer."), age, " Trying again…");
    }
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
}

const ping = () =>
  call("GET", "ping", undefined, AbortSignal.timeout(TIMEOUT_MS)).then(
    () => true,
    () => false,
  );

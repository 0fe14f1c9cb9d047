// Who is using the console: signing in and out, and the role, which decides what is offered.

import { get, hasToken, onSignIn, signOut } from "./api.js";
import { button, callout, fill, form, hint, html, prose, stacked } from "./dom.js";

/** @type {{name: string | null, role: string} | undefined} */
let caller;

/** Whether the user may change anything. */
export const isAdmin = () => caller?.role === "admin";

/**
 * Learns the role, for which the user may have to sign in. A later sign-in calls `onChange`.
 * @param {() => void} onChange
 */
export async function startSession(onChange) {
  onSignIn(async (reason) => {
    const token = await askForToken(reason);
    if (caller) setTimeout(() => identify().then(onChange));
    return token;
  });
  await identify();
}

async function identify() {
  caller = await get("whoami");
  const place = document.querySelector("#session");
  if (!place || !caller) return;
  const role = html("span", { className: "badge" }, isAdmin() ? "admin" : "read-only");
  fill(place, caller.name && html("span", {}, caller.name), role, hasToken() && button("Sign out", leave));
}

/** The reload drops all that the token has fetched, and drafts go with the token. */
function leave() {
  signOut();
  sessionStorage.clear();
  location.reload();
}

/**
 * @param {string} reason why the last token was refused, if there was one
 * @returns {Promise<string>}
 */
function askForToken(reason) {
  return new Promise((resolve) => {
    // What a header cannot carry is turned down by the form.
    const token = html("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "off" });
    const submit = () => {
      dialog.onclose = null;
      dialog.remove();
      resolve(token.value.trim());
    };
    const entry = form(submit, stacked("Token", token), html("button", { className: "main" }, "Sign in"));
    const title = html("h2", {}, "This gateway needs a token");
    const remark = reason
      ? callout("bad", "That token was refused. ", ...prose(`(${reason})`))
      : hint("It is kept until you sign out or close this tab.");
    const dialog = html("dialog", { className: "sign-in", ariaLabel: "Sign in" }, title, remark, entry);
    dialog.onclose = () => dialog.showModal();
    document.body.append(dialog);
    dialog.showModal();
  });
}

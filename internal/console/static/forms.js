// Sends forms without leaving the page, so that a refusal or a lost server costs no draft.

import { all, pointOut } from "./dom.js";
import { changeSafely } from "./guard.js";
import { refresh } from "./live.js";

const unanswered = "The server did not answer, so this may or may not have arrived. Once the server is back, the page shows how things stand.";

/**
 * Returns the server's answer, or throws an error whose message is for the reader.
 * @param {string} address
 * @param {URLSearchParams} body
 */
export async function post(address, body) {
  let response, answer;
  try {
    response = await fetch(address, { method: "POST", body, headers: { Accept: "application/json" } });
    answer = await response.json();
  } catch (cause) {
    throw new Error(unanswered, { cause });
  }
  if (response.status !== 200) throw new Error(answer?.message ? answer.message + (answer.fix ? "; " + answer.fix : "") : unanswered);
  return answer;
}

/** @param {string} address */
async function requireServer(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(10000) }).catch(() => null);
  if (!response || response.status >= 500) throw new Error("The server did not answer. Try again when it is back.");
}

/**
 * Shows an error below the form's buttons, in place of any earlier one.
 * @param {HTMLFormElement} form
 * @param {unknown} error
 */
function report(form, error) {
  const notice = Object.assign(document.createElement("p"), { className: "notice bad trouble", role: "alert" });
  const unsigned = error instanceof Error && error.name === "NotAllowedError";
  notice.textContent = unsigned ? "The passkey did not sign, so nothing was sent." : error instanceof Error ? error.message : String(error);
  changeSafely(() => {
    clearReports();
    (form.closest(".heading, .card, .decide, .rows, .columns, .aftermath") ?? form).after(notice);
  });
  pointOut(notice);
}

function clearReports() {
  for (const notice of all(".trouble")) notice.remove();
}

/** @typedef {(address: string, body: URLSearchParams) => Promise<void>} Signer adds a passkey's answers to a form's fields */

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 * @param {Signer} sign
 * @returns {Promise<boolean>} whether the browser is leaving the page
 */
async function send(form, button, sign) {
  if (form.hasAttribute("data-download")) { // the browser saves it, and would put its own error page in this one's place
    await requireServer("/console/live");
    form.submit();
    return false;
  }
  const body = new URLSearchParams([...new FormData(form, button)].map(([name, value]) => [name, String(value)]));
  if (form.hasAttribute("data-passkey")) await sign(form.action, body);
  const { next } = await post(form.action, body);
  if (!form.hasAttribute("data-stay")) {
    location.assign(next);
    return true;
  }
  changeSafely(clearReports);
  await refresh();
  return false;
}

/** @param {Signer} sign */
export function takeForms(sign) {
  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (!(form instanceof HTMLFormElement) || form.method !== "post") return;
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    form.ariaBusy = "true";
    try {
      if (await send(form, event.submitter, sign)) return;
    } catch (error) {
      report(form, error);
    }
    form.ariaBusy = "false";
  });
}

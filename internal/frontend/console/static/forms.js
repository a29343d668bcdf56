// Sends forms without leaving the page, so that a refusal or a lost server costs no draft.

import { aimedAt, all, hint, pointOut } from "./dom.js";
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
  if (response.status !== 200) throw new Error(answer?.message ? withFix(answer.message, answer.fix) : unanswered);
  return answer;
}

/**
 * @param {string} message
 * @param {string | undefined} fix
 */
function withFix(message, fix) {
  if (!fix) return message;
  return /[.?!]$/.test(message) ? `${message} ${fix[0].toUpperCase()}${fix.slice(1)}` : `${message}; ${fix}`;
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
  saveDraft(form, "");
  if (!form.hasAttribute("data-stay")) {
    location.assign(next);
    return true;
  }
  changeSafely(clearReports);
  await refresh();
  // The reader asked for this, so it may scroll the page, as an update may not.
  changeSafely(() => document.getElementById(form.dataset.reveals ?? "")?.scrollIntoView({ block: "nearest" }));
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

/** @param {HTMLFormElement} form */
const draftKey = (form) => `draft ${form.action} ${form.id}`;

/**
 * @param {HTMLFormElement} form
 * @param {string} text
 */
function saveDraft(form, text) {
  try {
    if (text) sessionStorage.setItem(draftKey(form), text);
    else sessionStorage.removeItem(draftKey(form));
  } catch {
    // Without storage, a draft lasts as long as its page.
  }
}

/** @param {HTMLFormElement} form */
function savedDraft(form) {
  try {
    return sessionStorage.getItem(draftKey(form)) ?? "";
  } catch {
    return "";
  }
}

/** Keeps each typed reason in this tab until it is sent, so that it is still there after a link and Back. */
export function keepDrafts() {
  for (const field of all("form[id] [name=reason]")) {
    if (!(field instanceof HTMLInputElement) || !field.form) continue;
    const form = field.form;
    field.value ||= savedDraft(form);
    field.addEventListener("input", () => saveDraft(form, field.value));
  }
}

/** Follows "Next request" only if the server answers. Otherwise the browser would put its own error page in this one's place. */
export function takeNextLink() {
  document.addEventListener("click", (event) => {
    const link = aimedAt(event, "#next");
    if (!(link instanceof HTMLAnchorElement) || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    requireServer("/console/live").then(() => location.assign(link.href), (error) => hint(error.message));
  });
}

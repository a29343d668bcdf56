// Keeps a page current. It fetches the page again, and takes from the copy only what the markup allows:
//
//   data-live      Its content is brought up to date. It holds no field or button, and is either
//                  of a fixed height or below all buttons.
//   data-rows      New children are added at its end. One that has gone keeps its place.
//   data-controls  Its buttons are switched on and off, and it may be revealed. Nothing in it is
//                  ever replaced, hidden or disabled, so it keeps its focus and its drafts.

import { all, pointOut, setStatus } from "./dom.js";
import { changeSafely } from "./guard.js";

const calmMs = 2000;
const movingMs = 400;
const title = document.title;

/**
 * Makes old's children like fresh's, and keeps each node that it can, with its focus and selection.
 * @param {Element} old
 * @param {Element} fresh
 */
function morph(old, fresh) {
  const wanted = [...fresh.childNodes];
  for (const extra of [...old.childNodes].slice(wanted.length)) extra.remove();
  wanted.forEach((want, i) => {
    const have = old.childNodes[i];
    if (!have) {
      old.append(want.cloneNode(true));
    } else if (have.nodeName !== want.nodeName) {
      have.replaceWith(want.cloneNode(true));
    } else if (have instanceof Element && want instanceof Element) {
      copyAttributes(have, want);
      morph(have, want);
    } else if (have.nodeValue !== want.nodeValue) {
      have.nodeValue = want.nodeValue;
    }
  });
}

/**
 * @param {Element} to
 * @param {Element} from
 */
function copyAttributes(to, from) {
  for (const name of new Set([...to.getAttributeNames(), ...from.getAttributeNames()])) {
    const value = from.getAttribute(name);
    if (name === "open" || value === to.getAttribute(name)) continue; // what is open is the reader's choice
    if (value === null) to.removeAttribute(name);
    else to.setAttribute(name, value);
  }
}

/**
 * @param {HTMLElement} list
 * @param {HTMLElement} fresh
 */
function updateRows(list, fresh) {
  for (const row of list.children) row.classList.toggle("gone", !fresh.ownerDocument.getElementById(row.id));
  for (const row of fresh.children) {
    if (!document.getElementById(row.id)) list.append(row.cloneNode(true));
  }
}

/**
 * @param {HTMLElement} controls
 * @param {HTMLElement | null} fresh
 */
function updateControls(controls, fresh) {
  const offered = fresh !== null && !fresh.hidden;
  if (offered) controls.hidden = false;
  for (const button of all("button", controls)) {
    const off = !offered || fresh.ownerDocument.getElementById(button.id)?.getAttribute("aria-disabled") === "true";
    button.ariaDisabled = String(off);
  }
}

/** @param {Document} fresh */
function update(fresh) {
  // If the page got shorter, the browser would scroll it.
  document.body.style.minHeight = `${document.body.offsetHeight}px`;
  for (const element of all("[data-rows], [data-live], [data-controls]")) {
    const twin = fresh.getElementById(element.id);
    if (element.hasAttribute("data-controls")) updateControls(element, twin);
    else if (twin && element.hasAttribute("data-rows")) updateRows(element, twin);
    else if (twin) morph(element, twin);
  }
  const waiting = document.getElementById("waiting")?.textContent;
  document.title = (document.querySelector(".paused") ? "PAUSED · " : "") + (waiting ? `(${waiting}) ` : "") + title;
}

/**
 * Returns what is wrong with the page, or "".
 * @param {string} source
 * @param {(page: Document) => void} prepare
 */
async function fetchAndUpdate(source, prepare) {
  const address = new URL(source, location.href);
  address.searchParams.set("update", "1");
  address.searchParams.set("rows", all("[data-row]").map((row) => row.dataset.row).join(" "));
  const away = "The server does not answer, so this page may be out of date.";
  let response, text;
  try {
    response = await fetch(address, { signal: AbortSignal.timeout(10000) });
    text = await response.text();
  } catch {
    return away;
  }
  if (response.status === 401) return "Your session has ended. Load the page again to sign in.";
  if (response.status === 403 || response.status === 404) return "What this page shows is gone, or no longer open to you.";
  if (!response.ok) return away;
  const fresh = new DOMParser().parseFromString(text, "text/html");
  if (!fresh.getElementById("pauses")) return away; // a proxy's page
  prepare(fresh);
  const summary = document.getElementById("summary");
  const said = summary?.textContent;
  changeSafely(() => update(fresh));
  if (summary && summary.textContent !== said) pointOut(summary);
  const lacksControls = all("[data-controls]:not([hidden])", fresh).some(({ id }) => !document.getElementById(id));
  return lacksControls ? "What this page shows is out of date. Load it again." : "";
}

/** @type {(() => void)[]} */
let waiters = [];
let wake = () => {};

/** Resolves when the page has tried an update that began after this call. */
export function refresh() {
  return new Promise((resolve) => {
    waiters.push(() => resolve(undefined));
    wake();
  });
}

/**
 * Updates the page for as long as it is open, one fetch at a time, so that an old answer never follows a new one.
 * @param {string} source
 * @param {(page: Document) => void} prepare is called on each copy before it is used
 */
export async function keepCurrent(source, prepare) {
  document.addEventListener("visibilitychange", () => wake());
  for (let pause = document.querySelector("[data-moving]") ? movingMs : calmMs; ; ) {
    if (waiters.length === 0) {
      await new Promise((resolve) => {
        wake = () => resolve(undefined);
        setTimeout(wake, pause);
      });
    }
    const served = waiters;
    waiters = [];
    const began = performance.now();
    const trouble = await fetchAndUpdate(source, prepare);
    setStatus(trouble);
    served.forEach((resolve) => resolve());
    // A page that is slow to make is asked for less often.
    const usual = !trouble && document.querySelector("[data-moving]") ? movingMs : calmMs;
    pause = Math.max(usual, Math.min(3 * (performance.now() - began), 10000));
  }
}

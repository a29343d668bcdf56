// Lets a button act only on a click or a key that was meant for it.

import { aimedAt, all, hint } from "./dom.js";

const settleMs = 1000; // how long a button that has appeared or moved ignores clicks
const repeatMs = 2000; // how long a new page takes clicks at one spot for repeats of the click that opened it
const repeatPixels = 24;

/** @type {{x: number, y: number} | null} where that click was, for as long as the pointer may be resting there */
let openingClick = null;
let remembersClicks = true;
try {
  openingClick = JSON.parse(sessionStorage.getItem("click") ?? "null");
  sessionStorage.setItem("click", "null");
} catch {
  remembersClicks = false; // so any early click may be a repeat
}
const openedAt = performance.now();

/** @param {Event} event */
const comesEarly = (event) => event.timeStamp - openedAt < repeatMs;

/** @param {MouseEvent} event */
const isAtOpeningClick = (event) => openingClick !== null && Math.hypot(event.clientX - openingClick.x, event.clientY - openingClick.y) < repeatPixels;

/**
 * However late it comes, the first click of a pointer that has not left the spot is taken for a repeat.
 * @param {MouseEvent} event
 */
function repeatsOpeningClick(event) {
  if (event.detail === 0) return false; // a key's, or a screen reader's
  const repeats = remembersClicks ? isAtOpeningClick(event) : comesEarly(event);
  if (!comesEarly(event)) openingClick = null;
  return repeats;
}

/** @param {MouseEvent} event */
function onMove(event) {
  if (!isAtOpeningClick(event)) openingClick = null;
}

/** @param {MouseEvent} event */
function onClick(event) {
  if (event.detail > 0 && remembersClicks) sessionStorage.setItem("click", JSON.stringify({ x: event.clientX, y: event.clientY }));
  const button = aimedAt(event, "button");
  if (!button) return;
  if (event.detail > 1 || button.ariaDisabled === "true") {
    event.preventDefault();
  } else if (button.hasAttribute("data-settling") || repeatsOpeningClick(event)) {
    event.preventDefault();
    hint("The page had just changed, so that did not count. Do it again if you meant it.");
  }
}

/**
 * In a deliberate form no plain key presses a button, since Tab, Space and Enter all occur in typing.
 * @param {KeyboardEvent} event
 */
function onKey(event) {
  if (!aimedAt(event, "[data-deliberate]")) return;
  const button = aimedAt(event, "button");
  const presses = event.key === "Enter" ? aimedAt(event, "button, input") : event.key === " " && button;
  if (!presses || event.isComposing) return;
  event.preventDefault();
  if (event.type !== "keydown" || event.repeat) return;
  if (button && event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    button.click();
  } else {
    hint("Click a button, or Tab to it and press Ctrl+Enter.");
  }
}

/** @param {HTMLElement} button */
function placeOf(button) {
  const { x, y, width } = button.getBoundingClientRect();
  return [x, y, width].map(Math.round).join();
}

/** @type {WeakMap<HTMLElement, number>} */
const settlingTimers = new WeakMap();

/**
 * Changes the page. A button that this reveals or moves ignores clicks for a moment, as they were aimed at something else.
 * @param {() => void} change
 */
export function changeSafely(change) {
  const before = new Map(all("button").map((button) => [button, placeOf(button)]));
  change();
  for (const button of all("button").filter((each) => before.get(each) !== placeOf(each))) {
    button.toggleAttribute("data-settling", true);
    clearTimeout(settlingTimers.get(button));
    settlingTimers.set(button, setTimeout(() => button.removeAttribute("data-settling"), settleMs));
  }
}

export function guardButtons() {
  document.addEventListener("click", onClick, true);
  document.addEventListener("pointermove", onMove, true);
  document.addEventListener("keydown", onKey, true);
  document.addEventListener("keyup", onKey, true); // Space presses a button as it comes up
}

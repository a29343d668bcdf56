// Lets a button act only on a click or a key that was meant for it.
//
// The server sends each button that has an effect disabled, and only this script arms it. A button is armed once it
// has been in sight and in one place for settleMs. Until then it has the attribute data-settling. Time alone decides:
// where the pointer is says nothing about what the reader has seen.

import { aimedAt, all, hint } from "./dom.js";

const settleMs = 1000;
const guarded = "form[method=post]:not([data-unguarded]) button:not([hidden])";

/** @type {WeakMap<HTMLElement, {armedAt: number, timer: number}>} armedAt is Infinity while a button settles */
const states = new WeakMap();

// When the latest presses began. One that this script did not see begin is older than any arming.
let pointerDownAt = -Infinity;
let keyDownAt = -Infinity;

/**
 * Disarms a button, and starts its settling time again if the page is in sight.
 * @param {HTMLElement} button
 */
function settle(button) {
  clearTimeout(states.get(button)?.timer);
  const state = { armedAt: Infinity, timer: 0 };
  states.set(button, state);
  button.toggleAttribute("data-settling", true);
  button.removeAttribute("disabled"); // a disabled button would lose the focus, and could not say why a click did nothing
  if (document.visibilityState !== "visible") return;
  requestAnimationFrame(() => { // the time counts from when the page is drawn
    if (states.get(button) !== state) return;
    for (const earlier of button.getAnimations()) earlier.cancel();
    button.animate({ backgroundSize: ["0 4px", "100% 4px"] }, settleMs);
    state.timer = setTimeout(() => {
      state.armedAt = performance.now();
      button.removeAttribute("data-settling");
    }, settleMs);
  });
}

function settleAll() {
  all(guarded).forEach(settle);
}

/**
 * Cancels a press that began before its button was armed. The wait then starts again, so that a run of clicks never outlasts it.
 * @param {Event} event
 * @param {HTMLElement} button
 * @param {number} began
 */
function refuseIfEarly(event, button, began) {
  if (began >= (states.get(button)?.armedAt ?? Infinity)) return;
  event.preventDefault();
  settle(button);
  hint("The button was not ready, so that did not count. It is ready a second after the page appears.");
}

/** @param {MouseEvent} event */
function onClick(event) {
  const disclosure = aimedAt(event, "summary")?.parentElement;
  if (disclosure) all(guarded, disclosure).forEach(settle);
  const button = aimedAt(event, "button");
  if (!button) return;
  if (event.detail > 1 || button.ariaDisabled === "true") {
    event.preventDefault();
  } else if (button.matches(guarded)) {
    refuseIfEarly(event, button, event.detail === 0 ? event.timeStamp : pointerDownAt); // 0 is a key's, or a screen reader's
  }
}

/**
 * In a deliberate form no plain key presses a button, since Tab, Space and Enter all occur in typing.
 * @param {KeyboardEvent} event
 */
function onKey(event) {
  const button = aimedAt(event, guarded);
  const presses = event.key === "Enter" ? button ?? aimedAt(event, "form[method=post] input") : event.key === " " && button;
  if (!presses || event.isComposing) return;
  const isNewPress = event.type === "keydown" && !event.repeat;
  if (isNewPress) keyDownAt = event.timeStamp;
  if (aimedAt(event, "[data-deliberate]")) {
    event.preventDefault();
    if (isNewPress) pressDeliberately(event, button);
  } else if (event.repeat) {
    event.preventDefault();
  } else if (button && event.type === (event.key === " " ? "keyup" : "keydown")) { // the moment at which that key presses
    refuseIfEarly(event, button, keyDownAt);
  }
}

/**
 * @param {KeyboardEvent} event
 * @param {HTMLElement | null} button
 */
function pressDeliberately(event, button) {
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

/**
 * Changes the page. A button that this reveals or moves settles again, as a click on it was aimed at something else.
 * @param {() => void} change
 */
export function changeSafely(change) {
  const before = new Map(all(guarded).map((button) => [button, placeOf(button)]));
  change();
  all(guarded).filter((button) => before.get(button) !== placeOf(button)).forEach(settle);
}

export function guardButtons() {
  document.addEventListener("pointerdown", (event) => (pointerDownAt = event.timeStamp), true);
  document.addEventListener("click", onClick, true);
  document.addEventListener("keydown", onKey, true);
  document.addEventListener("keyup", onKey, true);
  document.addEventListener("visibilitychange", settleAll);
  addEventListener("pageshow", (event) => event.persisted && settleAll()); // from the back-forward cache
  addEventListener("focus", settleAll); // a window that was covered may have counted as visible
  settleAll();
  document.getElementById("no-script")?.remove();
}

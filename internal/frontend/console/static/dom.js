// What the console's scripts share: finding elements, and messages that move nothing on the page.

/**
 * @param {string} selector
 * @param {ParentNode} root
 * @returns {HTMLElement[]}
 */
export function all(selector, root = document) {
  return [...root.querySelectorAll(selector)].filter((element) => element instanceof HTMLElement);
}

/**
 * Returns the nearest element, from an event's target upwards, that matches.
 * @param {Event} event
 * @param {string} selector
 */
export function aimedAt(event, selector) {
  const found = event.target instanceof Element ? event.target.closest(selector) : null;
  return found instanceof HTMLElement ? found : null;
}

/**
 * @param {string} id
 * @param {string} text hides the element if it is empty
 */
function say(id, text) {
  const element = document.getElementById(id);
  if (!element || element.textContent === text) return;
  element.textContent = text;
  element.hidden = !text;
}

/**
 * Says what is wrong with the page until further notice. An empty text clears it.
 * @param {string} text
 */
export function setStatus(text) {
  say("status", text);
}

let hintTimer = 0;

/**
 * Says for a few seconds why a click or a key did nothing.
 * @param {string} text
 */
export function hint(text) {
  say("hint", text);
  clearTimeout(hintTimer);
  hintTimer = setTimeout(() => say("hint", ""), 4000);
}

/**
 * Repeats news as a hint if it is out of sight. Scrolling to it would move the buttons.
 * @param {HTMLElement} news
 */
export function pointOut(news) {
  const { top, bottom } = news.getBoundingClientRect();
  if (top < 0 || bottom > innerHeight) hint(news.textContent ?? "");
}

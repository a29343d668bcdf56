// The queue's keys. They move the focus among links, and decide nothing.

import { aimedAt, all } from "./dom.js";

export function takeQueueKeys() {
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || aimedAt(event, "input, select")) return;
    const links = all("#queue a");
    const at = links.findIndex((link) => link === document.activeElement);
    const to = { j: links[at + 1], k: links[Math.max(0, at - 1)], "/": document.getElementById("search") }[event.key];
    if (!to) return;
    event.preventDefault();
    to.focus();
  });
}

// Keeps a page live, asks for passkeys and takes keys. Without it, all but passkeys still works.

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const title = document.title;

function localise(root) {
  for (const time of $$("time", root)) {
    const date = new Date(time.dateTime);
    const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
    time.title = date.toString();
    time.textContent = date.toLocaleString([], time.closest(".clock") ? { ...clock, second: "2-digit" } : { ...clock, month: "short", day: "numeric" });
  }
}

// Passkeys

const toBytes = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
const toText = (bytes) => btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

function spell(credential, parts) {
  const response = Object.fromEntries(parts.map((part) => [part, toText(credential.response[part])]));
  return JSON.stringify({ id: credential.id, rawId: toText(credential.rawId), type: credential.type, response });
}

async function post(address, body) {
  const response = await fetch(address, { method: "POST", body, headers: { Accept: "application/json" } });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.message + (answer.fix ? "; " + answer.fix : ""));
  return answer;
}

async function addPasskeyAnswers(address, body) {
  const prompt = await post(address + "/challenge", body);
  const challenge = toBytes(prompt.challenge);
  const known = prompt.known.map((id) => ({ type: "public-key", id: toBytes(id) }));
  body.set("ticket", prompt.ticket);
  if (known.length) {
    const signed = await navigator.credentials.get({ publicKey: { challenge, rpId: prompt.party, allowCredentials: known, userVerification: "required" } });
    body.set("assertion", spell(signed, ["clientDataJSON", "authenticatorData", "signature"]));
  }
  if (prompt.user) {
    const made = await navigator.credentials.create({ publicKey: {
      challenge, rp: { id: prompt.party, name: "Cordon" }, user: { id: toBytes(prompt.user_id), name: prompt.user, displayName: prompt.user },
      pubKeyCredParams: prompt.algorithms, excludeCredentials: known, authenticatorSelection: { residentKey: "preferred", userVerification: "required" },
    } });
    body.set("credential", spell(made, ["clientDataJSON", "attestationObject"]));
  }
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-script]")) return;
  event.preventDefault();
  if (form.dataset.busy) return;
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const notice = $(".notice", form);
  form.dataset.busy = notice.hidden = true;
  try {
    if (form.matches("[data-passkey]")) await addPasskeyAnswers(form.action, body);
    location.assign((await post(form.action, body)).next);
  } catch (error) {
    notice.textContent = error.name === "NotAllowedError" ? "The passkey did not sign, so nothing was sent." : error.message;
    notice.hidden = false;
    delete form.dataset.busy;
  }
});

// The live queue. A card that has gone keeps its place, or a click meant for one could land on another.

function mergeCards(fresh) {
  for (const card of $$("#cards .card")) {
    const now = fresh.getElementById(card.id);
    if ($("[data-busy]", card)) {
      now?.remove();
    } else if (!now) {
      card.classList.add("gone");
      for (const control of $$("input, button", card)) control.disabled = true;
      for (const left of $$(".left", card)) left.textContent = "no longer waits here";
    } else if (now.dataset.version === card.dataset.version && !card.matches(".gone")) {
      if ($(".left", now)) $(".left", card).textContent = $(".left", now).textContent;
      now.remove();
    } else {
      for (const reason of $$("[name=reason]", now)) reason.value = $("[name=reason]", card)?.value ?? "";
      now.classList.toggle("current", card.matches(".current"));
      card.replaceWith(now);
    }
  }
  $("#cards").append(...$$(".card", fresh));
  $("#more").replaceWith($("#more", fresh));
  $("#empty").hidden = $("#cards .card") !== null;
}

async function refresh() {
  let trouble = "";
  try {
    const response = await fetch("/console/live" + ($("#cards") ? "?cards=1" : ""), { signal: AbortSignal.timeout(10000) });
    if (!response.ok) throw response;
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    const waiting = Number($("#cards", fresh).dataset.waiting);
    localise(fresh);
    if ($("#pauses").innerHTML !== $("#pauses", fresh).innerHTML) $("#pauses").replaceChildren(...$("#pauses", fresh).childNodes);
    if ($("#cards")) mergeCards(fresh);
    $("#waiting").textContent = waiting;
    $("#waiting").hidden = !waiting;
    document.title = ($(".paused") ? "PAUSED · " : "") + (waiting ? `(${waiting}) ` : "") + title;
  } catch (error) {
    trouble = error.status === 401 ? "Your session has ended. Load the page again to sign in." : "The server does not answer, so this page may be out of date.";
  }
  $("#offline").textContent = trouble;
  $("#offline").hidden = !trouble;
  setTimeout(refresh, 2000);
}

// Keys. A verdict takes two: its letter, and then Enter.

function select(card) {
  for (const other of $$(".current, .chosen")) other.classList.remove("current", "chosen");
  card?.classList.add("current");
}

document.addEventListener("focusin", ({ target }) => {
  const card = target.closest(".card");
  if (card && !card.matches(".current")) select(card);
});

document.addEventListener("focusout", () => $(".chosen")?.classList.remove("chosen"));

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const cards = $$(".card:not(.gone)");
  const card = $(".current") ?? cards[0];
  const verdict = { a: "approve", d: "deny" }[event.key];
  const step = { j: 1, k: -1 }[event.key];
  if (!card) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") card.focus();
    if (event.key !== "Enter") return;
    if (!event.repeat) $(".chosen", card)?.click();
  } else if (step) {
    const next = cards[cards.indexOf($(".current")) + step] ?? card;
    next.focus({ preventScroll: true });
    next.scrollIntoView({ block: "nearest" });
  } else if (verdict && $(`[value=${verdict}]:enabled`, card)) {
    $("[name=reason]", card).focus();
    $(`[value=${verdict}]`, card).classList.add("chosen");
  } else {
    return;
  }
  event.preventDefault();
});

localise(document);
if (document.body.matches("[data-live]")) refresh();

// Keeps a page live, asks for passkeys and takes keys. Without it, pages can be read and nothing can be decided.

import { keepDrafts, post, takeForms, takeNextLink } from "./forms.js";
import { guardButtons } from "./guard.js";
import { keepCurrent } from "./live.js";
import { takeQueueKeys } from "./queue.js";

const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];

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

localise(document);
guardButtons();
if (document.body.dataset.source) {
  takeForms(addPasskeyAnswers);
  keepDrafts();
  takeNextLink();
  keepCurrent(document.body.dataset.source, localise);
}
if (document.getElementById("queue")) takeQueueKeys();

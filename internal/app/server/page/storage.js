// What the browser keeps. Storage may be full, damaged, switched off, or changed by another tab.

import { isTurn } from "./conversation.js";
import { element, field } from "./dom.js";

/** @import {Turn} from "./conversation.js" */

const KEY = "lockstep.chat";
const VERSION = 1;

/** @type {string | null} What was stored when this tab last read or wrote. */
let seen = null;
let fromLaterRelease = false;

/** @template T @param {() => T} access @returns {T | null} null if the browser refuses */
function attempt(access) {
  try {
    return access();
  } catch {
    return null;
  }
}

const read = () => attempt(() => localStorage.getItem(KEY));

/** @param {string} text */
function notify(text) {
  if (element("notice").textContent !== text) element("notice").textContent = text;
}

export const changedElsewhere = () => read() !== seen;

/** @returns {Turn[]} */
export function load() {
  const text = (seen = read());
  const saved = attempt(() => JSON.parse(text ?? ""));
  fromLaterRelease = saved?.version > VERSION;
  notify("");
  if (saved?.version === VERSION && Array.isArray(saved.turns) && saved.turns.every(isTurn)) return saved.turns;
  if (fromLaterRelease) {
    notify("A later release of Lockstep saved a conversation here. It is left as it is, " +
      "and nothing is saved until you press New chat, which deletes it.");
  } else if (text !== null) {
    attempt(() => localStorage.setItem(`${KEY}.damaged`, text));
    notify("The saved conversation is damaged and cannot be shown, so this is a new one.");
  }
  return [];
}

/** @param {Turn[]} turns */
export function save(turns) {
  if (fromLaterRelease) return;
  const text = JSON.stringify({ version: VERSION, turns });
  try {
    localStorage.setItem(KEY, text);
    seen = text;
    notify("");
  } catch {
    notify("The browser's storage is full or switched off, so a reload will lose the latest messages. " +
      "Copy what you need.");
  }
}

export function erase() {
  for (const key of [KEY, `${KEY}.damaged`]) attempt(() => localStorage.removeItem(key));
  load();
}

/**
 * Restores a field, and keeps it from now on.
 * @param {string} id @param {"localStorage" | "sessionStorage"} place
 */
export function remember(id, place) {
  const input = field(id);
  const key = `lockstep.${id}`;
  const isBox = input.type === "checkbox";
  const kept = attempt(() => window[place].getItem(key));
  if (kept !== null && isBox) input.checked = kept === "true";
  else if (kept !== null) input.value ||= kept;
  const keep = () => attempt(() => window[place].setItem(key, isBox ? String(input.checked) : input.value));
  input.addEventListener("change", keep);
  if (place === "sessionStorage") addEventListener("pagehide", keep); // a script's changes fire no event
}

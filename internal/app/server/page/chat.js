// Holds the page's state, and answers what the user does.

import * as api from "./api.js";
import { copyCode } from "./clipboard.js";
import { isBlank, messages, newTurn } from "./conversation.js";
import { announce, element, field } from "./dom.js";
import { Markdown } from "./markdown.js";
import { receive } from "./reply.js";
import * as storage from "./storage.js";
import * as view from "./view.js";

/** @import {Turn} from "./conversation.js" */

const box = field("prompt");
const key = field("key");
const form = /** @type {HTMLFormElement} */ (element("form"));

let turns = storage.load();
/** @type {(view.Live & {controller: AbortController}) | null} */
let live = null;
/** @type {Turn | null} A failed turn whose message is back in the box. */
let handedBack = null;

const show = () => view.show(turns, live);

/** Spaces calls out, so that however long the conversation grows they take a small share of the time. */
function paced(/** @type {() => void} */ work, /** @type {number} */ milliseconds) {
  let pending = false;
  let cost = 0;
  return () => {
    if (pending) return;
    pending = true;
    setTimeout(() => {
      pending = false;
      const start = performance.now();
      if (live) work();
      cost = performance.now() - start;
    }, Math.max(milliseconds, 4 * cost));
  };
}
const showSoon = paced(show, 30);
const saveSoon = paced(save, 1000);

/** Drops the reply under way, and shows another conversation. @param {Turn[]} others */
function switchTo(others) {
  live?.controller.abort();
  live = null;
  turns = others;
  show();
}

/** Tabs share one conversation, and the one that acted last has it. */
function followOtherTabs() {
  if (storage.changedElsewhere()) switchTo(storage.load());
}

function save() {
  if (storage.changedElsewhere()) switchTo(storage.load());
  else storage.save(turns);
}

/** @param {string} question */
function request(question) {
  /** @type {Record<string, unknown>} */
  const body = { messages: messages(turns, question) };
  for (const name of ["temperature", "seed"]) {
    if (field(name).value !== "") body[name] = field(name).valueAsNumber;
  }
  if (!field("speculate").checked) body.speculative = { n_max: 0 };
  return body;
}

/** @param {string} question @param {Turn} [retried] the turn that this one replaces */
async function ask(question, retried) {
  const body = request(question);
  const turn = newTurn(question);
  const controller = new AbortController();
  turns.push(turn);
  live = { turn, controller, markdown: new Markdown() };
  save();
  show();
  view.scrollToEnd();
  announce(view.WAITING);
  try {
    await receive(turn, body, key.value, controller.signal, () => {
      showSoon();
      saveSoon();
    });
    showModel(); // the server may have been down, or restarted with another
  } catch (error) {
    const stopped = controller.signal.aborted;
    turn.state = stopped ? "stopped" : "failed";
    turn.stats = stopped ? "stopped" : "";
    turn.problem = stopped ? "" : /** @type {Error} */ (error).message;
    if (error instanceof api.KeyError) askForKey();
  }
  if (live?.turn === turn) finish(turn, retried);
}

/** @param {Turn} turn @param {Turn} [retried] */
function finish(turn, retried) {
  live = null;
  // Where nothing came, nothing is lost: neither the reply that was retried, nor the message.
  if (isBlank(turn) && retried) Object.assign(turn, { reasoning: retried.reasoning, answer: retried.answer });
  if (isBlank(turn) && turn.state === "failed" && box.value === "") {
    box.value = turn.question;
    handedBack = turn;
  }
  if (document.activeElement === element("stop")) box.focus();
  save();
  show();
  announce(turn.state === "done" ? view.lastAnswer() : turn.problem || turn.stats);
}

function send() {
  followOtherTabs();
  box.focus();
  const question = box.value;
  if (live || !question.trim()) return;
  const last = turns.at(-1);
  if (last?.state === "failed" && isBlank(last) && (last === handedBack || last.question === question)) turns.pop();
  box.value = "";
  ask(question);
}

function retry() {
  followOtherTabs();
  box.focus();
  const last = turns.at(-1);
  if (live || !last || last.state === "done" || !form.reportValidity()) return;
  turns.pop();
  if (box.value === last.question) box.value = "";
  ask(last.question, last);
}

function askForKey() {
  element("key-label").hidden = false;
  key.focus();
}

async function showModel() {
  const used = key.value;
  const name = await api.model(used).then((model) => model.id, (/** @type {Error} */ error) => error);
  if (used !== key.value) return;
  if (name instanceof api.KeyError) element("key-label").hidden = false;
  element("model").textContent = name instanceof Error ? name.message : name;
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
box.addEventListener("keydown", (event) => {
  const composing = event.isComposing || event.keyCode === 229; // Safari ends a composition before its Enter
  if (event.key !== "Enter" || event.shiftKey || composing) return;
  event.preventDefault();
  if (!event.repeat) form.requestSubmit();
});
document.addEventListener("click", (event) => {
  const button = /** @type {Element} */ (event.target).closest("button");
  if (!button) return;
  if (button.matches(".copy")) return copyCode(button);
  if (event.detail > 1) { // the second click of a double click
    event.preventDefault();
    box.focus();
  } else if (button.matches(".retry")) {
    retry();
  } else if (button.id === "stop") {
    live?.controller.abort();
    box.focus();
  } else if (button.id === "clear") {
    storage.erase();
    switchTo([]);
    announce("New chat");
    box.focus();
  }
});
key.addEventListener("change", showModel);
field("tints").addEventListener("change", show);
addEventListener("storage", followOtherTabs);
addEventListener("pageshow", followOtherTabs);
addEventListener("pagehide", () => live && save());

storage.remember("tints", "localStorage");
for (const id of ["prompt", "temperature", "seed", "speculate", "key"]) storage.remember(id, "sessionStorage");
element("key-label").hidden = key.value === "";
show();
showModel();

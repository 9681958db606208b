// Shows the conversation.

import { isBlank } from "./conversation.js";
import { element, field, patch, shape } from "./dom.js";
import { Markdown } from "./markdown.js";
import { legend, tint } from "./tints.js";

/** @import {Turn} from "./conversation.js" */
/** @import {Shape} from "./dom.js" */
/** @typedef {{turn: Turn, markdown: Markdown}} Live The reply that this tab is receiving. */

export const WAITING = "Waiting for the model…";
const UNFINISHED = "This reply is unfinished: the page was closed or reloaded, or another tab is still receiving it.";

/** @type {WeakMap<Turn, Shape>} Turns before the last, which no longer change. */
const past = new WeakMap();

/** @param {Turn[]} turns @param {Live | null} live */
export function show(turns, live) {
  const log = element("log");
  const following = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  patch(log, turns.map((turn, i) => {
    if (i === turns.length - 1) return turnShape(turn, live, true);
    const known = past.get(turn) ?? turnShape(turn, null, false);
    past.set(turn, known);
    return known;
  }));
  patch(element("sources"), legend(turns));
  document.body.classList.toggle("untinted", !field("tints").checked);
  element("hint").hidden = turns.length > 0;
  element("stop").hidden = !live;
  element("send").ariaDisabled = String(live !== null);
  if (following) scrollToEnd();
}

/** The last reply as it reads, without Markdown's marks. */
export function lastAnswer() {
  const text = /** @type {HTMLElement | null} */ (element("log").querySelector(":scope > :last-child .text"));
  return text?.innerText ?? "";
}

export function scrollToEnd() {
  element("log").scrollTop = element("log").scrollHeight;
}

/**
 * Every part is always there, if hidden, so that each keeps its element.
 * @param {Turn} turn @param {Live | null} live @param {boolean} isLast
 */
function turnShape(turn, live, isLast) {
  const problem = turn.state === "open" && !live ? UNFINISHED : turn.problem;
  const canRetry = isLast && !live && turn.state !== "done";
  // A finished reply is parsed afresh, since a link may be defined far from its use.
  const markdown = live?.markdown ?? new Markdown();
  return shape("div", {}, [
    shape("article", { class: "user", dir: "auto", "aria-label": "You" }, [turn.question]),
    shape("article", { class: "assistant", "aria-label": "Model" }, [
      shape("p", { class: "waiting", hidden: !(live && isBlank(turn)) }, [WAITING]),
      shape("details", { hidden: turn.reasoning.length === 0 }, [
        shape("summary", {}, [live && turn.answer.length === 0 ? "Reasoning…" : "Reasoning"]),
        shape("div", { class: "reasoning", dir: "auto" }, turn.reasoning.map(tint)),
      ]),
      shape("div", { class: "text" }, markdown.render(turn.answer)),
      shape("p", { class: "stats", hidden: !turn.stats }, [turn.stats]),
      shape("p", { class: "error", hidden: !problem }, [problem]),
      shape("button", { type: "button", class: "retry", hidden: !canRetry }, ["Retry"]),
    ]),
  ]);
}

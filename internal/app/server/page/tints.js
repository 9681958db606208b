// Tints text by the drafter that guessed it, and says what each tint means.

import { shape } from "./dom.js";

/** @import {Run, Turn} from "./conversation.js" */
/** @import {Shape} from "./dom.js" */

const MEANINGS = new Map([
  ["ngram", "copied from earlier in this chat"],
  ["recycle", "what often follows the word before"],
  ["suffix", "copied from an earlier reply"],
  ["prediction", "copied from the text given as a prediction"],
  ["grammar", "the only text that the format allows"],
  ["draft", "guessed by a smaller model"],
  ["medusa", "guessed by an add-on to the model (Medusa)"],
  ["eagle", "guessed by an add-on to the model (EAGLE)"],
  ["eagle3", "guessed by an add-on to the model (EAGLE-3)"],
  ["dflash", "guessed by an add-on to the model (DFlash)"],
  ["mtp", "guessed by the model's own look-ahead layer"],
]);

const meaning = (/** @type {string} */ source) => MEANINGS.get(source) ?? `guessed by ${source}`;

/** @param {Run} run @returns {Shape} */
export function tint([text, source]) {
  return source === "target" ? text : shape("span", { "data-source": source }, [text]);
}

/** An entry for each tint in a conversation. @param {Turn[]} turns */
export function legend(turns) {
  /** @type {Set<string>} */
  const sources = new Set();
  for (const turn of turns) {
    for (const runs of [turn.reasoning, turn.answer]) runs.forEach(([, source]) => sources.add(source));
  }
  sources.delete("target");
  return [...sources].map((source) => shape("li", { "data-source": source }, [meaning(source)]));
}

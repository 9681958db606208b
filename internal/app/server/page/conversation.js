// The conversation as data. These types are also version 1 of what is stored.

/** @typedef {[text: string, source: string]} Run Tokens in a row that have one source. */

/**
 * @typedef {object} Turn A message and its reply.
 * @property {string} question
 * @property {Run[]} reasoning
 * @property {Run[]} answer
 * @property {string} state One of STATES.
 * @property {string} stats
 * @property {string} problem Why it failed or was cut, and what to do.
 */

const STATES = ["open", "done", "stopped", "cut", "failed"];

/** @param {string} question @returns {Turn} */
export const newTurn = (question) => ({ question, reasoning: [], answer: [], state: "open", stats: "", problem: "" });

/** @param {any} turn @returns {turn is Turn} */
export function isTurn(turn) {
  const isText = (/** @type {unknown} */ text) => typeof text === "string";
  const isRun = (/** @type {unknown} */ run) => Array.isArray(run) && isText(run[0]) && isText(run[1]);
  return STATES.includes(turn?.state) && [turn.question, turn.stats, turn.problem].every(isText) &&
    [turn.reasoning, turn.answer].every((runs) => Array.isArray(runs) && runs.every(isRun));
}

/** @param {Run[]} runs @param {string} text @param {string} source */
export function extend(runs, text, source) {
  const last = runs.at(-1);
  if (last?.[1] === source) last[0] += text;
  else if (text) runs.push([text, source]);
}

export const textOf = (/** @type {Run[]} */ runs) => runs.map(([text]) => text).join("");

export const isBlank = (/** @type {Turn} */ turn) => turn.answer.length + turn.reasoning.length === 0;

/**
 * The messages that ask for a reply. A turn that failed before any answer is left out, or one that is too long would
 * spoil all that follow.
 * @param {Turn[]} earlier @param {string} question
 */
export function messages(earlier, question) {
  const answered = earlier.filter(({ answer, state }) => answer.length > 0 || state === "done" || state === "stopped");
  const history = answered.flatMap((turn) => [
    { role: "user", content: turn.question },
    { role: "assistant", content: textOf(turn.answer) },
  ]);
  return [...history, { role: "user", content: question }];
}

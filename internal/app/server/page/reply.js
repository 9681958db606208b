// Receives one reply into its turn.

import * as api from "./api.js";
import { extend } from "./conversation.js";

/** @import {Turn} from "./conversation.js" */

/**
 * Fills a turn in, and calls grown after each chunk. It throws if the reply fails or is stopped.
 * @param {Turn} turn @param {object} request @param {string} key @param {AbortSignal} signal @param {() => void} grown
 */
export async function receive(turn, request, key, signal, grown) {
  let start = 0;
  let count = 0;
  let total = 0;
  let cut = false;
  for await (const { choices, stats, seed, usage } of api.reply(request, key, signal)) {
    signal.throwIfAborted();
    const { delta, source, finish_reason } = choices[0] ?? {};
    extend(turn.reasoning, delta?.reasoning_content ?? "", source ?? "target");
    extend(turn.answer, delta?.content ?? "", source ?? "target");
    cut ||= finish_reason === "length";
    total = usage?.total_tokens ?? total;
    if (stats) {
      turn.stats = describe(stats, seed);
    } else if (source) {
      start ||= performance.now();
      const seconds = (performance.now() - start) / 1000;
      if (seconds > 0.3) turn.stats = `${(count / seconds).toFixed(1)} tokens/s`;
      count++;
    }
    grown();
  }
  if (cut) turn.problem = await api.explainCut(total, key);
  turn.state = cut ? "cut" : "done";
}

/** @param {api.Stats} stats @param {number} [seed] */
function describe(stats, seed) {
  const parts = [`${stats.tokens_per_second.toFixed(1)} tokens/s`, `${stats.tokens_per_pass.toFixed(2)} tokens per pass`];
  if (stats.drafted) parts.push(`${stats.accepted} of ${stats.drafted} drafted tokens accepted`);
  return [...parts, `seed ${seed}`].join(" · ");
}

// Calls the server, and puts whatever goes wrong in plain words.

/**
 * @typedef {object} Chunk
 * @property {{delta?: Delta, source?: string, finish_reason?: string | null}[]} choices
 * @property {{total_tokens: number}} [usage]
 * @property {Stats} [stats]
 * @property {number} [seed]
 */
/** @typedef {{content?: string, reasoning_content?: string}} Delta */
/** @typedef {{tokens_per_second: number, tokens_per_pass: number, drafted: number, accepted: number}} Stats */

export class KeyError extends Error {}

const BROKEN = "The connection broke, so this reply is unfinished. Check that the server is running, then retry.";
const LARGER_CONTEXT = "If the model allows it, the server's -c flag gives a larger context.";

/** @param {string} path @param {string} key @param {RequestInit} options */
async function call(path, key, options = {}) {
  /** @type {Record<string, string>} */
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`; // headers are bytes
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached. Check that it is running, then retry.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null); // a proxy's refusal may be a page
  throw refusal(response.status, body?.error ?? {}, key);
}

/** @param {number} status @param {{code?: string, message?: string}} error @param {string} key */
function refusal(status, { code, message }, key) {
  if (status === 401) {
    return new KeyError(key ? "The API key is wrong. Correct it below." : "This server needs its API key. Enter it below.");
  }
  if (code === "context_length_exceeded") {
    return new Error("The conversation with this message is longer than the model's context, the most text that it can " +
      `read at once. Shorten the message, or press New chat. ${LARGER_CONTEXT}`);
  }
  if (status === 413) return new Error("This is more text than the server accepts. Shorten the message, or press New chat.");
  if (status === 429) return new Error("The server is busy with other requests. Wait a moment, then retry.");
  if (message) return new Error(`The server could not answer: ${message}`);
  return new Error(`The server answered with error ${status}. Check that it is running, then retry.`);
}

/** @param {string} key @returns {Promise<{id: string, max_model_len: number}>} */
export async function model(key) {
  return (await (await call("v1/models", key)).json()).data[0];
}

/**
 * Yields the chunks of a reply.
 * @param {object} request @param {string} key @param {AbortSignal} signal
 * @returns {AsyncGenerator<Chunk>}
 */
export async function* reply(request, key, signal) {
  const body = JSON.stringify({ ...request, stream: true, stream_options: { include_usage: true }, token_sources: true });
  const response = await call("v1/chat/completions", key, { method: "POST", body, signal });
  for await (const event of events(response)) {
    if (event.error) throw new Error(`The server failed, so this reply is unfinished: ${event.error.message}`);
    yield event;
  }
}

/** Yields the objects of a stream of server-sent events. @param {Response} response */
async function* events(response) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  try {
    let rest = "";
    for (let part = await reader.read(); !part.done; part = await reader.read()) {
      const lines = (rest + part.value).split("\n");
      rest = lines.pop() ?? "";
      for (const line of lines.filter((line) => line.startsWith("data:"))) {
        const data = line.slice("data:".length).trim();
        if (data === "[DONE]") return;
        yield JSON.parse(data);
      }
    }
  } catch (cause) {
    throw new Error(BROKEN, { cause });
  }
  throw new Error(BROKEN);
}

/**
 * Says which limit cut a reply short, since finish_reason is the same for both.
 * @param {number} tokens of the prompt and the reply @param {string} key
 */
export async function explainCut(tokens, key) {
  const context = (await model(key).catch(() => null))?.max_model_len ?? 0;
  if (tokens < context) {
    return "The reply was cut at the server's limit for one reply. Ask the model to go on, or raise the server's -n flag.";
  }
  return "The reply was cut because the conversation has filled the model's context, the most text that it can read " +
    `at once. Press New chat to go on. ${LARGER_CONTEXT}`;
}

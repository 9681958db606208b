"use strict";

const $ = (id) => document.getElementById(id);

let messages = [];
let running = null; // the AbortController of the reply under way

// add appends an element. Everything that the model or the user wrote enters the page here, as text.
function add(parent, tag, className, text = "") {
  const element = document.createElement(tag);
  element.className = className;
  element.textContent = text;
  return parent.appendChild(element);
}

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if ($("key").value) headers.Authorization = `Bearer ${$("key").value}`;
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) {
    $("key-label").hidden = false;
    throw new Error("This server needs its API key: enter it below.");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
}

// events yields the objects of a stream of server-sent events.
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection closed before the reply ended.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

function requestBody() {
  const body = { messages, stream: true, token_sources: true };
  for (const name of ["temperature", "seed"]) {
    if ($(name).value !== "") body[name] = $(name).valueAsNumber;
  }
  if (!$("speculate").checked) body.speculative = { n_max: 0 };
  return JSON.stringify(body);
}

function describe({ stats, seed, choices }) {
  const parts = [`${stats.tokens_per_second.toFixed(1)} tokens/s`, `${stats.tokens_per_pass.toFixed(2)} tokens per pass`];
  if (stats.drafted) parts.push(`${stats.accepted} of ${stats.drafted} drafted tokens accepted`);
  parts.push(`seed ${seed}`);
  if (choices[0].finish_reason === "length") parts.push("cut at the length limit");
  return parts.join(" · ");
}

// stream shows a reply as it arrives, and gathers its text in reply.content.
async function stream(reply, view) {
  const response = await call("v1/chat/completions", { method: "POST", body: requestBody(), signal: running.signal });
  let count = 0;
  let start = 0;
  for await (const event of events(response)) {
    const log = $("log");
    const following = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    const { delta, source } = event.choices[0];
    for (const [parent, text] of [[view.reasoning, delta.reasoning_content], [view.text, delta.content]]) {
      if (!text) continue;
      const span = add(parent, "span", "", text);
      span.title = span.dataset.source = source ?? "target";
    }
    reply.content += delta.content ?? "";
    if (event.stats) {
      view.stats.textContent = describe(event);
    } else if (source) {
      start ||= performance.now();
      const seconds = (performance.now() - start) / 1000;
      if (seconds > 0.3) view.stats.textContent = `${(count / seconds).toFixed(1)} tokens/s`;
      count++;
    }
    if (following) log.scrollTop = log.scrollHeight;
  }
}

function setRunning(controller) {
  running = controller;
  $("send").hidden = $("clear").disabled = controller !== null;
  $("stop").hidden = controller === null;
}

async function send(content) {
  $("hint").hidden = true;
  const question = add($("log"), "article", "user", content);
  const article = add($("log"), "article", "assistant");
  const view = Object.fromEntries(["reasoning", "text", "stats"].map((name) => [name, add(article, "div", name)]));
  article.scrollIntoView();
  messages.push({ role: "user", content });
  const reply = { role: "assistant", content: "" };
  setRunning(new AbortController());
  try {
    await stream(reply, view);
  } catch (error) {
    if (error.name === "AbortError") {
      view.stats.textContent = "stopped";
    } else {
      add(article, "div", "error", error.message);
      if (!reply.content) {
        // Nothing came of the message, so hand it back to be sent again.
        messages.pop();
        question.remove();
        $("prompt").value ||= content;
        return;
      }
    }
  } finally {
    setRunning(null);
  }
  messages.push(reply);
}

async function showModel() {
  try {
    $("model").textContent = (await (await call("v1/models")).json()).data[0].id;
  } catch (error) {
    $("model").textContent = error.message;
  }
}

$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  const content = $("prompt").value;
  if (running || !content.trim()) return;
  $("prompt").value = "";
  send(content);
});
$("prompt").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("form").requestSubmit();
});
$("stop").addEventListener("click", () => running?.abort());
$("clear").addEventListener("click", () => {
  messages = [];
  $("log").replaceChildren($("hint"));
  $("hint").hidden = false;
});
$("key").addEventListener("change", showModel);
showModel();

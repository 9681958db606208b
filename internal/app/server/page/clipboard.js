// Copies a block of code.

import { announce } from "./dom.js";

/** @param {Element} button */
export async function copyCode(button) {
  const code = /** @type {Element} */ (button.closest(".code")?.querySelector("code"));
  const text = code.textContent ?? "";
  let copied = true;
  try {
    await navigator.clipboard.writeText(text); // absent over plain HTTP, except on localhost
  } catch {
    copied = copyBySelection(code, text);
  }
  const label = /** @type {Text} */ (button.firstChild);
  label.data = copied ? "Copied" : "Selected: copy it by hand";
  announce(label.data);
  button.addEventListener("pointerleave", () => (label.data = "Copy"), { once: true });
  button.addEventListener("blur", () => (label.data = "Copy"), { once: true });
}

/** Leaves the code selected if the browser refuses. @param {Element} code @param {string} text */
function copyBySelection(code, text) {
  const supply = (/** @type {ClipboardEvent} */ event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  getSelection()?.selectAllChildren(code);
  document.addEventListener("copy", supply);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", supply);
  if (copied) getSelection()?.removeAllRanges();
  return copied;
}

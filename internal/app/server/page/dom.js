// Describes elements as plain values, and brings the document into line with them. No text is ever read as HTML.

/** @typedef {string | {tag: string, attributes: Attributes, children: Shape[]}} Shape */
/** @typedef {Record<string, string | boolean>} Attributes */

/** @param {string} tag @param {Attributes} attributes @param {Shape[]} children */
export const shape = (tag, attributes = {}, children = []) => ({ tag, attributes, children });

export const element = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));

export const field = (/** @type {string} */ id) => /** @type {HTMLInputElement} */ (element(id));

/** Has a screen reader say a text. @param {string} text */
export function announce(text) {
  element("status").textContent = text;
}

/** @type {WeakMap<Node, Shape>} */
const drawn = new WeakMap();

/**
 * Gives an element these children. It touches only what differs from the last call, so that a selection, the focus
 * and an open fold outlast it.
 * @param {Element} parent @param {Shape[]} shapes
 */
export function patch(parent, shapes) {
  const nodes = [...parent.childNodes];
  shapes.forEach((next, i) => {
    const node = nodes[i];
    const last = drawn.get(node);
    if (last === next) return;
    if (last !== undefined && tagOf(last) === tagOf(next)) return update(node, next, last);
    const fresh = typeof next === "string" ? new Text() : document.createElement(next.tag);
    update(fresh, next);
    if (node) node.replaceWith(fresh);
    else parent.append(fresh);
  });
  for (const node of nodes.slice(shapes.length)) node.remove();
}

const tagOf = (/** @type {Shape} */ s) => (typeof s === "string" ? "" : s.tag);

/** @param {Node} node @param {Shape} next @param {Shape} [last] */
function update(node, next, last) {
  drawn.set(node, next);
  if (typeof next === "string") return updateText(/** @type {Text} */ (node), next);
  const target = /** @type {Element} */ (node);
  const before = typeof last === "object" ? last.attributes : {};
  for (const name in { ...before, ...next.attributes }) {
    const value = next.attributes[name];
    if (value === before[name]) continue;
    if (typeof value === "string") target.setAttribute(name, value);
    else target.toggleAttribute(name, value === true);
  }
  patch(target, next.children);
}

/** @param {Text} node @param {string} text */
function updateText(node, text) {
  const old = node.data;
  let same = 0;
  while (same < old.length && old[same] === text[same]) same++;
  node.replaceData(same, old.length - same, text.slice(same));
}

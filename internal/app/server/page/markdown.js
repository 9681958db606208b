// Turns a reply into shapes by way of markdown-it's tokens, and carries its tints over.

import { textOf } from "./conversation.js";
import { shape } from "./dom.js";
import { tint } from "./tints.js";

/** @import {Token} from "markdown-it" */
/** @import {Run} from "./conversation.js" */
/** @import {Attributes, Shape} from "./dom.js" */

/** @type {import("markdown-it").MarkdownIt} */
const parser = Reflect.get(window, "markdownit")({ html: false, linkify: true });
parser.disable("text_join"); // leaves each piece of text as the reply spells it
parser.linkify.set({ fuzzyLink: false }); // main.py is no address
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);

/** Renders one reply again and again as it grows. */
export class Markdown {
  /** @type {Shape[]} The blocks that more text will not change. */
  #settled = [];
  #offset = 0; // where they end

  /** @param {Run[]} runs @returns {Shape[]} */
  render(runs) {
    const cursor = new Cursor(runs, this.#offset);
    const tokens = parser.parse(cursor.text.slice(this.#offset), {});
    const blocks = [...this.#settled, ...build(tokens, cursor)];
    // The last block may yet join the one before it, as "2" does a list.
    const unsettled = tokens.filter((token) => token.level === 0 && token.nesting >= 0).at(-2);
    if (unsettled?.map) {
      this.#settled = blocks.slice(0, -2);
      this.#offset = cursor.lines[unsettled.map[0]];
    }
    return blocks;
  }
}

/** Finds each piece of rendered text in the reply, since the parser gives positions only by line. */
class Cursor {
  #runs;
  #run = 0;
  #runStart = 0;
  #at = 0;
  #end = 0;

  /** @param {Run[]} runs @param {number} offset where the parser starts */
  constructor(runs, offset) {
    this.#runs = runs;
    this.text = textOf(runs);
    const breaks = [...this.text.slice(offset).matchAll(/\r\n?|\n/g)];
    this.lines = [offset, ...breaks.map((match) => offset + match.index + match[0].length)];
  }

  /** Confines the search to some lines. @param {number} first @param {number} end */
  enter(first, end) {
    this.#at = Math.max(this.#at, this.lines[first] ?? this.text.length);
    this.#end = this.lines[end] ?? this.text.length;
  }

  /** Moves past a piece, and reports whether it was there. @param {string} piece */
  skip(piece) {
    const found = this.text.slice(this.#at, this.#end).indexOf(piece);
    if (found >= 0) this.#at += found + piece.length;
    return found >= 0;
  }

  skipAddress() {
    if (this.text.startsWith("](", this.#at)) this.skip(")");
  }

  /** Moves past a piece, and returns it tinted. @param {string} piece @returns {Shape[]} */
  take(piece) {
    if (!this.skip(piece)) return [piece];
    const shapes = [];
    for (let from = this.#at - piece.length; from < this.#at; ) {
      const [text, source] = this.#runs[this.#run];
      const to = Math.min(this.#runStart + text.length, this.#at);
      if (to > from) {
        shapes.push(tint([this.text.slice(from, to), source]));
        from = to;
      } else {
        this.#run++;
        this.#runStart += text.length;
      }
    }
    return shapes;
  }
}

/** @param {Token[]} tokens @param {Cursor} cursor @returns {Shape[]} */
function build(tokens, cursor) {
  const open = [shape("")];
  for (const token of tokens) {
    const { children } = open[open.length - 1];
    if (token.map) cursor.enter(token.map[0] + (token.type === "fence" ? 1 : 0), token.map[1]);
    if (token.type === "list_item_open" || (!token.block && /^[*_~`]/.test(token.markup))) cursor.skip(token.markup);
    if (token.type === "link_close") cursor.skipAddress();
    if (token.nesting > 0) {
      const opened = shape(token.tag, attributes(token));
      children.push(opened);
      open.push(opened);
    } else if (token.nesting < 0) {
      open.pop();
    } else {
      for (const child of leaf(token, cursor)) children.push(child);
    }
  }
  return open[0].children;
}

/** @param {Token} token @returns {Attributes} */
function attributes(token) {
  const { href, src, start, style } = Object.fromEntries(token.attrs ?? []);
  if (href || src) return { href: String(href || src), target: "_blank", rel: "noopener noreferrer" };
  if (start !== undefined) return { start: String(start) };
  if (style) return { class: String(style).replace("text-align:", "") }; // the page's policy forbids inline styles
  return token.block && token.level === 0 ? { dir: "auto" } : {};
}

/** @param {Token} token @param {Cursor} cursor @returns {Shape[]} */
function leaf(token, cursor) {
  switch (token.type) {
    case "inline":
      return build(token.children ?? [], cursor);
    case "softbreak":
    case "hardbreak":
    case "hr":
      return [shape(token.tag)];
    case "text_special": // an escape or an entity
      cursor.skip(token.markup);
      return [token.content];
    case "image": { // a link, so that nothing is fetched
      const label = cursor.take(token.content);
      cursor.skipAddress();
      return [shape("a", attributes(token), token.content ? label : ["image"])];
    }
    case "code_inline":
      return [shape("code", {}, cursor.take(token.content))];
    case "code_block":
    case "fence":
      return [codeBlock(token, cursor)];
    default:
      return cursor.take(token.content);
  }
}

/** @param {Token} token @param {Cursor} cursor */
function codeBlock(token, cursor) {
  const lines = token.content.replace(/\n$/, "").match(/[^\n]+|\n/g) ?? [];
  return shape("div", { class: "code" }, [
    shape("div", { class: "bar" }, [
      shape("span", {}, [token.info.trim()]),
      shape("button", { type: "button", class: "copy", "aria-label": "Copy code" }, ["Copy"]),
    ]),
    shape("pre", {}, [shape("code", {}, lines.flatMap((line) => cursor.take(line)))]),
  ]);
}

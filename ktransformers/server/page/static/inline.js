// Markdown within a line: code, emphasis and links. HTML and formulas stay as they were written.

import { html } from "./dom.js";

const MAX_DEPTH = 8;
// Spans are bounded, so that a model that repeats an opening mark for pages does not stall the tab.
const INSIDE = "(?:\\\\.|`[^`]{1,200}`|[^\\\\`]|`(?![^`]{1,200}`)){1,1000}?";
const TARGET = /(?:[^\s()]|\([^\s()]{0,200}\)){1,2000}/.source;

const text = ([written]) => written;
const wrapped = (...tags) => (match, inner) => tags.reduce((child, tag) => html(tag, {}, child), inner(match.at(-1)));

// At each place, the first rule that matches wins.
const RULES = [
  [/(?<!`)(`+)(?!`)(.*?[^`])\1(?!`)/, ([, , code]) => html("code", {}, code.replace(/^ (.+) $/s, "$1"))],
  [/\\\(.{1,500}?\\\)|\\\[.{1,2000}?\\\]|\$\$.{1,2000}?\$\$|\$(?![\s\d])[^$\n`]{1,200}(?<!\s)\$(?!\w)/, text],
  [/\\([!-/:-@[-`{-~])/, ([, mark]) => mark],
  [
    `!?\\[((?:[^[\\]]|\\[[^[\\]]{0,200}\\]){0,500})\\]\\((${TARGET})(?: +"[^"]{0,200}")?\\)`,
    ([written, label, target], inner) => link(target, label ? inner(label) : target) ?? written,
  ],
  [/<((?:https?:\/\/|mailto:)[^\s<>]+)>/, ([written, target]) => link(target, target) ?? written],
  [
    /\bhttps?:\/\/(?:[^\s<>()[\]`"*，。、；！？（）]|\([^\s<>()]*\))+(?<![.,:;!?'_~])/,
    ([target]) => link(target, target) ?? target,
  ],
  [`\\*\\*\\*(?![\\s*])([^*]{1,1000})(?<!\\s)\\*\\*\\*`, wrapped("strong", "em")],
  [`\\*\\*(?!\\s|\\*\\*)(${INSIDE})(?<!\\s)\\*\\*(?!\\*)`, wrapped("strong")],
  [`(?<![\\w*])\\*(?![\\s*])(${INSIDE})(?<![\\s*])\\*(?![\\w*])`, wrapped("em")],
  [`(?<!\\w)__(?![\\s_])(${INSIDE})(?<!\\s)__(?![\\w(]|\\.\\w)`, wrapped("strong")],
  [`(?<!\\w)_(?![\\s_])(${INSIDE})(?<![\\s_])_(?!\\w)`, wrapped("em")],
  [`~~(?![\\s~])(${INSIDE})(?<!\\s)~~`, wrapped("del")],
].map(([pattern, build]) => [new RegExp(pattern, "sy"), build]);

export function inline(source, depth = 0) {
  if (depth > MAX_DEPTH) return [source];
  const marks = /[`\\$![<*_~]|http/g;
  const nodes = [];
  let done = 0;
  for (let mark; (mark = marks.exec(source)); ) {
    for (const [pattern, build] of RULES) {
      pattern.lastIndex = mark.index;
      const match = pattern.exec(source);
      if (!match) continue;
      nodes.push(source.slice(done, mark.index), build(match, (part) => inline(part, depth + 1)));
      done = marks.lastIndex = mark.index + match[0].length;
      break;
    }
  }
  return [...nodes, source.slice(done)];
}

/** An image becomes a link too: fetching it would send whatever the model put in its address. */
function link(target, label) {
  if (!/^(https?:\/\/|mailto:)/i.test(target) || !URL.canParse(target)) return null;
  const { href } = new URL(target);
  const anchor = html("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
  for (const nested of anchor.querySelectorAll("a")) nested.replaceWith(...nested.childNodes);
  return anchor;
}

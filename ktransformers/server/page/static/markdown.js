// The blocks of the Markdown that models write. Any beginning of a text is valid, since answers arrive in pieces.

import { html } from "./dom.js";
import { inline } from "./inline.js";

const MAX_DEPTH = 12;
const FENCE = /^( *)(`{3,}(?!.*`)|~{3,}) *(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)])(?: {1,4}|$)/;
const FORMULA = /^ *(\$\$|\\\[) *$/;

const indentOf = (line) => line.search(/[^ ]|$/);
const dedent = (line, width) => line.slice(Math.min(width, indentOf(line)));

export const markdown = (text) => blocks(text.split(/\r?\n/), 0);

// Each reader returns an element and the line after it, or nothing if its block does not start at `start`.
const READERS = [fence, formula, heading, rule, quote, list, table, indented, paragraph];

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [html("p", {}, lines.join("\n"))];
  const found = [];
  for (let start = 0; start < lines.length; ) {
    let read = lines[start].trim() ? null : [null, start + 1];
    for (const reader of READERS) read ??= reader(lines, start, depth);
    found.push(read[0]);
    start = read[1];
  }
  return found;
}

/** The first line from `start` on that passes the test, or the end. */
function until(lines, start, test) {
  while (start < lines.length && !test(lines[start], start)) start++;
  return start;
}

function endsParagraph(lines, at) {
  const line = lines[at];
  return !line.trim() || [FENCE, FORMULA, HEADING, RULE, QUOTE, ITEM].some((own) => own.test(line)) || isTable(lines, at);
}

function paragraph(lines, start) {
  const end = until(lines, start + 1, (_, at) => endsParagraph(lines, at));
  return [html("p", { dir: "auto" }, inline(lines.slice(start, end).join("\n").trim())), end];
}

function fence(lines, start) {
  const [, indent, marks, language] = FENCE.exec(lines[start]) ?? [];
  if (!marks) return;
  const closing = new RegExp(`^ {0,${indent.length + 3}}${marks[0]}{${marks.length},}\\s*$`);
  const end = until(lines, start + 1, (line) => closing.test(line));
  return [codeBlock(lines.slice(start + 1, end).map((line) => dedent(line, indent.length)).join("\n"), language), end + 1];
}

function indented(lines, start) {
  const end = until(lines, start, (line) => line.trim() && indentOf(line) < 4);
  if (end > start) return [codeBlock(lines.slice(start, end).map((line) => dedent(line, 4)).join("\n").trimEnd()), end];
}

function codeBlock(code, language) {
  const button = html("button", { type: "button", class: "plain", "data-action": "copy-code" }, "Copy");
  const caption = html("figcaption", {}, html("span", {}, language), button);
  return html("figure", {}, caption, html("pre", { tabindex: 0 }, html("code", {}, code)));
}

function formula(lines, start) {
  if (!FORMULA.test(lines[start])) return;
  const end = until(lines, start + 1, (line) => /\$\$|\\\]|^\s*$/.test(line)) + 1;
  return [html("p", {}, lines.slice(start, end).join("\n").trim()), end];
}

function heading(lines, start) {
  const [, marks, title] = HEADING.exec(lines[start]) ?? [];
  // Levels 1 and 2 are the page's own.
  if (marks) return [html(`h${Math.min(6, marks.length + 2)}`, { dir: "auto" }, inline(title)), start + 1];
}

function rule(lines, start) {
  if (RULE.test(lines[start])) return [html("hr", {}), start + 1];
}

function quote(lines, start, depth) {
  const end = until(lines, start, (line) => !QUOTE.test(line));
  const quoted = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  if (quoted.length) return [html("blockquote", {}, blocks(quoted, depth + 1)), end];
}

function list(lines, start, depth) {
  const first = ITEM.exec(lines[start]);
  if (!first) return;
  const items = [];
  let item = first;
  while (item && !item[2] === !first[2] && !RULE.test(lines[start])) {
    // Models indent an item's content by less than CommonMark asks for, so two spaces are enough.
    const [{ length: width }, { length: indent }] = item;
    const isOutside = (line) => line.trim() && !line.startsWith("\t") && indentOf(line) < indent + 2;
    const end = until(lines, start + 1, isOutside);
    const rest = lines.slice(start + 1, end).map((line) => (line[0] === "\t" ? line.slice(1) : dedent(line, width)));
    const lead = lines[start].slice(width).replace(/^\[([ xX])\] /, (_, mark) => (mark === " " ? "☐ " : "☑ "));
    items.push(html("li", {}, blocks([lead, ...rest], depth + 1)));
    start = end;
    item = ITEM.exec(lines[start] ?? "");
  }
  return [html(first[2] ? "ol" : "ul", { start: first[2], dir: "auto" }, items), start];
}

function cells(line) {
  const parts = line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
  return parts.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

function isTable(lines, at) {
  return lines[at].includes("|") && lines[at + 1]?.includes("|") && cells(lines[at + 1]).every((own) => /^:?-+:?$/.test(own));
}

function table(lines, start) {
  if (!isTable(lines, start)) return;
  const sides = cells(lines[start + 1]).map((own) => (own.endsWith(":") ? (own[0] === ":" ? "center" : "right") : null));
  // A cell has no other way to break a line than <br>.
  const content = (cell) => inline(cell.replace(/<br ?\/?>(?=[^`]*(?:`[^`]*`[^`]*)*$)/g, "\n"));
  const row = (tag, line) => html("tr", {}, cells(line).map((own, at) => html(tag, { class: sides[at] }, content(own))));
  const end = until(lines, start + 2, (line) => !line.includes("|"));
  const body = html("tbody", {}, lines.slice(start + 2, end).map((line) => row("td", line)));
  const whole = html("table", {}, html("thead", {}, row("th", lines[start])), body);
  return [html("div", { class: "wide", tabindex: 0 }, whole), end];
}

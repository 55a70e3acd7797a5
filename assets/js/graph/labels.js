// The text on a node, and the room that it needs.

import { clipped, count, plural } from "passlens/format";
import { shortName } from "passlens/names";
import { inputsAt } from "passlens/trace";

export const FAMILY = "Inter, system-ui, -apple-system, Segoe UI, Roboto, Helvetica, Arial, sans-serif";
export const TITLE = { size: 13, weight: 600 };
export const DETAIL = { size: 11, weight: 400 };
export const TAG = { size: 10, weight: 600 };
export const TITLE_HEIGHT = 25;
export const LINE_HEIGHT = 13;

const LINE_LENGTH = 32;
const CAPTION_LENGTH = 38;
const MOST_LINES = 3;

export const cssFont = ({ size, weight }) => `${weight} ${size}px ${FAMILY}`;

const ruler = document.createElement("canvas").getContext("2d");
const widths = new Map();

export function textWidth(text, font) {
  const key = `${font.size} ${text}`;
  if (!widths.has(key)) {
    if (widths.size > 20000) widths.clear();
    ruler.font = cssFont(font);
    widths.set(key, ruler.measureText(text).width);
  }
  return widths.get(key);
}

export const titleOf = (node) => (node.key < 0 ? shortName(node.label) : clipped(node.op, 30));

/** Where a shape is too long for an edge, its longest sizes give way first. */
export function shapeCaption(value, length = CAPTION_LENGTH) {
  const shape = (length && value?.shape) || "";
  if (shape.length <= length) return shape === "[]" ? "scalar" : shape;
  const sizes = shape.slice(1, -1).split(/, (?![^(]*\))/);
  for (const longest of sizes.toSorted((a, b) => b.length - a.length)) {
    if (sizes.join(", ").length + 2 > length && longest.length > 4) sizes[sizes.indexOf(longest)] = "…";
  }
  return sizes.every((size) => size === "…") ? "" : clipped(`[${sizes.join(", ")}]`, Math.max(length, 26));
}

/** The name under a node's operator, unless it says no more than that. */
export const nameLine = (node, name = shortName(node.label)) => (node.key < 0 || name === node.op ? "" : name);

const constantsOf = (inputs) => inputs.map((value) => (value?.constant && !value.producer ? value : null));

function constantText(trace, node, slot, { constant }) {
  const name = node.kind === "output" ? "" : trace.inputName(node, slot);
  return `${name}${constant[0] === "⟨" ? "" : " ="} ${constant}`.trim();
}

const isHalf = (node) => node.op !== "Cast" && node.outputs?.[0]?.type === "float16";

/** What an edit did to a node's attributes and constants, where its box would not show that. */
export function editLine(trace, before, after) {
  if (before === after || after.key < 0) return "";
  const [old, now] = [constantsOf(inputsAt(before, before.died - 1)), constantsOf(inputsAt(after, after.born))];
  const attributes = new Map(after.attrs);
  const was = before.op === after.op ? [] : [before.op];
  for (const [name, text] of before.attrs) if ((attributes.get(name) ?? text) !== text) was.push(`${name} ${text}`);
  if (isHalf(after) && before.outputs[0]?.type === "float32") return "was float32";
  const renewed = [];
  now.forEach((value, slot) => {
    if (!value || value === old[slot]) return;
    if (old[slot] && old[slot].constant !== value.constant) was.push(constantText(trace, before, slot, old[slot]));
    else if (old[slot]?.constant[0] === "⟨") renewed.push(trace.inputName(after, slot));
  });
  const parts = [was.length && `was ${was.join(", ")}`, renewed.length && `new values in ${renewed.join(", ")}`];
  return clipped(parts.filter(Boolean).join("; "), LINE_LENGTH);
}

/** What stands under the name: the telling attribute, then the constants that the node reads. */
export function linesOf(trace, node, inputs) {
  const parts = [node.conversion ? `${node.conversion}  ${node.note.replace("perm ", "")}` : node.note];
  if (isHalf(node)) parts.unshift("float16");
  constantsOf(inputs).forEach((value, slot) => value && parts.push(constantText(trace, node, slot, value)));
  const lines = [];
  for (const part of parts.filter(Boolean)) {
    const joined = `${lines.at(-1)}   ${part}`;
    if (lines.length && joined.length <= LINE_LENGTH) lines[lines.length - 1] = joined;
    else lines.push(clipped(part, LINE_LENGTH + 8));
  }
  if (lines.length > MOST_LINES) lines.splice(MOST_LINES - 1, Infinity, `${lines[MOST_LINES - 1]} …`);
  return lines;
}

export const stubTitle = (side, ends) =>
  `${side} ${ends.length > 1 ? plural(ends.length, "node") : shortName(ends[0].label.split("/").at(-1))}`;

/** The title and lines of a box that several nodes share. */
export function bundleText(trace, nodes) {
  const ops = [...new Set(nodes.map((node) => node.op))];
  if (ops.length > 1) return { title: plural(nodes.length, "operator"), lines: [clipped(ops.join(", "), LINE_LENGTH)] };
  const [lines, ...others] = nodes.map((node) => linesOf(trace, node, node.wirings[0].inputs));
  const shared = lines.filter((line) => others.every((each) => each.includes(line)));
  return { title: `${clipped(ops[0], 30)} × ${count(nodes.length)}`, lines: shared };
}

export function sizeOf(title, lines) {
  const widest = Math.max(textWidth(title, TITLE), ...lines.map((line) => textWidth(line, DETAIL)));
  const height = TITLE_HEIGHT + lines.length * LINE_HEIGHT;
  return { width: 2 * Math.ceil(Math.max(widest + 24, 70) / 2), height };
}

// The text on a node, and the room that it needs.

import { clipped, tail } from "passlens/format";

export const FAMILY = "Inter, system-ui, -apple-system, Segoe UI, Roboto, Helvetica, Arial, sans-serif";
export const TITLE = { size: 13, weight: 600 };
export const DETAIL = { size: 11, weight: 400 };
export const TAG = { size: 10, weight: 600 };
export const TITLE_HEIGHT = 28;
export const LINE_HEIGHT = 14;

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

export const titleOf = (node) => (node.key < 0 ? tail(node.label, 28) : clipped(node.op, 30));

/** Where a shape is too long for an edge, its longest sizes give way first. */
export function shapeCaption(value) {
  const shape = value?.shape ?? "";
  if (shape.length <= CAPTION_LENGTH) return shape === "[]" ? "scalar" : shape;
  const sizes = shape.slice(1, -1).split(/, (?![^(]*\))/);
  for (const longest of sizes.toSorted((a, b) => b.length - a.length)) {
    if (sizes.join(", ").length + 2 > CAPTION_LENGTH) sizes[sizes.indexOf(longest)] = "…";
  }
  return clipped(`[${sizes.join(", ")}]`, CAPTION_LENGTH);
}

/** What stands under the title: the telling attribute, then the constants that the node reads. */
export function linesOf(trace, node, inputs) {
  const parts = [node.conversion ? `${node.conversion}  ${node.note.replace("perm ", "")}` : node.note];
  inputs.forEach((value, slot) => {
    if (!value?.constant || value.producer) return;
    const name = node.kind === "output" ? "" : trace.inputName(node, slot);
    parts.push(`${name}${value.constant[0] === "⟨" ? "" : " ="} ${value.constant}`.trim());
  });
  const lines = [];
  for (const part of parts.filter(Boolean)) {
    const joined = `${lines.at(-1)}   ${part}`;
    if (lines.length && joined.length <= LINE_LENGTH) lines[lines.length - 1] = joined;
    else lines.push(clipped(part, LINE_LENGTH + 8));
  }
  if (lines.length > MOST_LINES) lines.splice(MOST_LINES - 1, Infinity, `${lines[MOST_LINES - 1]} …`);
  return lines;
}

export function sizeOf(title, lines) {
  const widest = Math.max(textWidth(title, TITLE), ...lines.map((line) => textWidth(line, DETAIL)));
  const height = TITLE_HEIGHT + lines.length * LINE_HEIGHT;
  return { width: 2 * Math.ceil(Math.max(widest + 30, 76) / 2), height };
}

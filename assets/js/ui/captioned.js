// An exported picture with what the page shows around it: the step in words, and the legend.

import { byId } from "passlens/dom";
import { count } from "passlens/format";
import { FAMILY } from "passlens/graph/labels";
import { SvgPen } from "passlens/graph/pens";
import { page } from "passlens/page";
import { colour } from "passlens/theme";
import { outcome } from "passlens/ui/effects";

/** @typedef {{ size: number, weight: number }} Font */

const MARGIN = 16;
const LEAST_WIDTH = 520;
const LINE = 20;
const SWATCH = { width: 18, height: 12 };
const SMALL = { size: 11.5, weight: 400 };
const LARGE = { size: 14, weight: 600 };

/** @type {(text: string, font: Font) => number} */
function widthOf(text, { size, weight }) {
  const context = /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(1, 1).getContext("2d"));
  context.font = `${weight} ${size}px ${FAMILY}`;
  return context.measureText(text).width;
}

/** @type {(text: string, font: Font, width: number) => string[]} A long name may break after its slashes. */
function wrapped(text, font, width) {
  const lines = [""];
  for (const word of text.split(/(?<=[ /])/)) {
    if (lines[lines.length - 1] && widthOf(lines[lines.length - 1] + word, font) > width) lines.push("");
    lines[lines.length - 1] += word;
  }
  return lines;
}

/** Where in the run the picture is, and what happens there. */
function caption() {
  const { name } = /** @type {any} */ (page.about);
  const change = /** @type {any} */ (page.change);
  if (!page.step) return [name, "As loaded"];
  const steps = page.isRange ? `steps ${count(change.from + 1)} to ${count(page.step)}` : `step ${count(page.step)}`;
  const place = `${page.view === "changes" ? "" : `${page.view} `}${steps} of ${count(page.last)}`;
  if (page.isRange) return [`${name} · ${place}`, `This range ${outcome(change)}.`];
  return [`${name} · ${place} · ${change.pass} · ${change.rule}`, change.summary.replaceAll("`", "")];
}

/**
 * @param {Node} node Of the page's legend.
 * @returns {(string | Element)[]} Its words and swatches.
 */
function legendParts(node) {
  if (node instanceof Element) return node.matches("i") ? [node] : [...node.childNodes].flatMap(legendParts);
  return node.textContent?.trim() ? [node.textContent.trim()] : [];
}

/** @type {(pen: SvgPen, top: number, width: number) => number} Returns where it ends. */
function drawLegend(pen, top, width) {
  /** @param {string | Element} part */
  const room = (part) => 6 + (typeof part === "string" ? widthOf(part, SMALL) : SWATCH.width);
  let [x, y] = [MARGIN, top + LINE / 2];
  for (const parts of [...(byId("legend")?.children ?? [])].map(legendParts)) {
    const needed = parts.reduce((sum, part) => sum + room(part), 0);
    if (x > MARGIN && x + needed > width - MARGIN) [x, y] = [MARGIN, y + LINE];
    for (const part of parts) {
      if (typeof part === "string") pen.text(part, x, y, { font: SMALL, ink: colour("muted"), align: "left" });
      else {
        const { backgroundColor: fill, color: border, borderTopStyle } = getComputedStyle(part);
        const look = { radius: part.matches(".round") ? 6 : 3, fill, border, dashed: borderTopStyle === "dashed" };
        pen.rectangle({ left: x, top: y - SWATCH.height / 2, ...SWATCH }, look);
        pen.text(part.textContent ?? "", x + SWATCH.width / 2, y, { font: { size: 10, weight: 700 }, ink: border });
      }
      x += room(part);
    }
    x += 8;
  }
  return y + LINE / 2;
}

/**
 * Both stand above the graph, which can be many screens tall.
 * @param {SVGElement} picture
 * @param {number} [zoom] Of the graph. The words keep their size.
 */
export function captioned(picture, zoom = 1) {
  const [wide, tall] = ["width", "height"].map((side) => Math.ceil(zoom * Number(picture.getAttribute(side))));
  const width = Math.max(wide, LEAST_WIDTH);
  const [words, whole] = [new SvgPen(), new SvgPen()];
  const [place, summary] = caption();
  let y = MARGIN / 2;
  for (const [text, font, ink] of /** @type {const} */ ([
    [place, SMALL, "muted"],
    [summary, LARGE, "ink"],
  ])) {
    for (const line of wrapped(text, font, width - 2 * MARGIN)) {
      words.text(line, MARGIN, y + LINE / 2, { font, ink: colour(ink), align: "left" });
      y += LINE;
    }
  }
  const top = drawLegend(words, y + 4, width) + MARGIN / 2;
  const height = top + tall;
  whole.rectangle({ left: 0, top: 0, width, height }, { fill: colour("canvas") });
  whole.rectangle({ left: 0, top: 0, width, height: top }, { fill: colour("surface") });
  whole.rectangle({ left: 0, top: top - 1, width, height: 1 }, { fill: colour("line") });
  /** @type {(element: Element, attributes: object) => void} */
  const set = (element, attributes) =>
    Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, String(value)));
  set(picture, { x: (width - wide) / 2, y: top, width: wide, height: tall });
  set(whole.element, { viewBox: `0 0 ${width} ${height}`, width, height });
  whole.element.append(...words.element.children, picture);
  return whole.element;
}

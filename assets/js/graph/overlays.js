// Colours the graph by any category or number per node. A folded group shows the sum of its nodes, or
// the worst of them.

import { bytes, count } from "passlens/format";
import { HEATS, layoutClass, SHADES } from "passlens/graph/looks";
import { lives } from "passlens/trace";

/**
 * @typedef {string | number | undefined} Mark
 * @typedef {{ categories: Map<string, number>, sum: number, least: number, most: number }} Tally
 *   Of the nodes that one box stands for.
 * @typedef {{ label: string, look?: string, upTo?: Key }} Key An entry of the legend. `look` is a class of
 *   looks.js, and `upTo` the other end of a scale.
 * @typedef {object} Overlay
 * @property {(node: any, step: number) => Mark} markOf
 * @property {(box: any, tally: Tally) => void} paint Called for each box that has a marked node.
 * @property {(step: number, boxes: any[]) => Key[]} [legend]
 */

/**
 * @param {Overlay[]} overlays
 * @param {any[]} nodes
 * @param {(node: any) => any} boxFor The box that is or holds a node.
 * @param {[number, number]} span
 */
export function paintOverlays(overlays, nodes, boxFor, [from, to]) {
  if (!overlays.length) return;
  const tallies = overlays.map(() => new Map());
  for (const node of nodes) {
    const stays = lives(node, to);
    const box = (stays || lives(node, from)) && boxFor(node);
    // A node that the step removes keeps its marks, but no longer counts for its group.
    if (!box || (box.held ? !stays : box.node !== node)) continue;
    overlays.forEach(({ markOf }, index) => {
      const mark = markOf(node, stays ? to : from);
      if (mark === undefined) return;
      const tally = tallies[index].get(box) ?? { categories: new Map(), sum: 0, least: Infinity, most: -Infinity };
      tallies[index].set(box, tally);
      if (typeof mark === "number") {
        tally.sum += mark;
        tally.least = Math.min(tally.least, mark);
        tally.most = Math.max(tally.most, mark);
      } else tally.categories.set(mark, (tally.categories.get(mark) ?? 0) + 1);
    });
  }
  overlays.forEach(({ paint }, index) => tallies[index].forEach((tally, box) => paint(box, tally)));
  nameOutlines(tallies.flatMap((each) => [...each.keys()]));
}

/** @param {any[]} boxes The highest of those with one outline shows its name. */
function nameOutlines(boxes) {
  const highest = new Map();
  for (const box of boxes)
    if (box.outline && !(highest.get(box.outline.name)?.top <= box.top)) highest.set(box.outline.name, box);
  for (const { outline } of highest.values()) outline.isNamed = true;
}

/**
 * Each category gets a tag, which on a group has its count. A box with only one is filled.
 * @param {Overlay["markOf"]} markOf
 * @param {(category: string) => string} lookOf
 * @param {Overlay["legend"]} [legend]
 * @returns {Overlay}
 */
export const byCategory = (markOf, lookOf, legend) => ({
  markOf,
  legend,
  paint(box, { categories }) {
    const commonest = [...categories].sort((a, b) => b[1] - a[1]);
    if (commonest.length === 1) box.classes.add(lookOf(commonest[0][0]));
    for (const [category, number] of commonest.slice(0, 2))
      box.tags.push({
        text: box.held ? `${category} × ${count(number)}` : category,
        tone: lookOf(category),
      });
  },
});

const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;

/** @type {(number: number, unit: string) => string} */
function amount(number, unit) {
  if (unit === "B") return bytes(number);
  if (unit === "µs" && number >= 1000) return amount(number / 1000, "ms");
  return `${compact(number)} ${unit}`.trim();
}

/**
 * The heat of a box is its share of the largest number of one node, on a scale that keeps small ones apart.
 * @param {Overlay["markOf"]} markOf
 * @param {{ label: string, unit: string, most: number }} scale
 * @returns {Overlay}
 */
export const byNumber = (markOf, { label, unit, most }) => ({
  markOf,
  legend: () => [
    { label: `${label}: little`, look: HEATS[0], upTo: { label: amount(most, unit), look: HEATS.at(-1) } },
  ],
  paint(box, { sum }) {
    const share = Math.sqrt(Math.abs(sum) / (most || 1));
    box.classes.add(HEATS[Math.min(Math.floor(share * HEATS.length), HEATS.length - 1)]);
    box.tags.push({ text: amount(sum, unit), tone: "heat" });
  },
});

/**
 * The heat of a box is the place of its worst number between `calm` and `worst`, either of which may be
 * the greater.
 * @param {Overlay["markOf"]} markOf
 * @param {{ label: string, calm: number, worst: number, text: (number: number) => string }} scale
 * @returns {Overlay}
 */
export const byWorst = (markOf, { label, calm, worst, text }) => ({
  markOf,
  legend: () => [
    { label: `${label}: ${text(calm)}`, look: HEATS[0], upTo: { label: text(worst), look: HEATS.at(-1) } },
  ],
  paint(box, { least, most }) {
    const number = worst < calm ? least : most;
    const level = Math.floor(((number - calm) / (worst - calm || 1)) * HEATS.length);
    box.classes.add(HEATS[Math.max(0, Math.min(level, HEATS.length - 1))]);
    box.tags.push({ text: text(number), tone: "heat" });
  },
});

/**
 * What `bridge.overlay` sends: all numbers, or all categories.
 * @param {{ marks: [number, string | number][], label: string, unit: string, scale?: number[] }} given
 *   Marks go by key.
 */
export function byKey({ marks, label, unit, scale }) {
  const found = new Map(marks);
  const distinct = [...new Set(found.values())];
  /** @type {Overlay["markOf"]} */
  const markOf = (node) => found.get(node.key);
  if (scale) return byWorst(markOf, { label, calm: scale[0], worst: scale[1], text: (n) => amount(n, unit) });
  if (distinct.every((mark) => typeof mark === "number"))
    return byNumber(markOf, { label, unit, most: distinct.reduce((a, b) => Math.max(a, Math.abs(b)), 0) });
  const looks = new Map(distinct.map((name, index) => [String(name), SHADES[index % SHADES.length]]));
  const keys = [...looks].slice(0, SHADES.length).map(([name, look]) => ({ label: name, look }));
  return byCategory(
    markOf,
    (name) => looks.get(name) ?? SHADES[0],
    () => [{ label }, ...keys],
  );
}

/** The layout that each node runs in. Transposes lie between two, and keep their own colour. */
export const LAYOUTS = byCategory(
  (node) => (node.op !== "Transpose" && node.layout) || undefined,
  layoutClass,
  () => SHADES.slice(0, 3).map((look) => ({ label: look.replace("other-", "other "), look })),
);

// The target on the graph: nodes on the CPU, pieces, and the Transposes that come and go.

import { count, plural } from "passlens/format";
import { byCategory } from "passlens/graph/overlays";
import { page } from "passlens/page";
import { countsCpu, fallback, markAt, sourceOf, totalsAt } from "passlens/target/deployment";
import { lives } from "passlens/trace";

/** @typedef {import("passlens/graph/overlays").Overlay} Overlay */

/** @type {Overlay} */
const PIECES = {
  markOf(node, step) {
    const piece = lives(node, page.span[1]) && countsCpu() ? markAt("piece", node, step) : undefined;
    return piece === undefined ? piece : String(piece);
  },
  paint(box, { categories }) {
    const pieces = [...categories.keys()].map(Number).sort((a, b) => a - b);
    if (pieces.length === 1) box.outline = { name: `piece ${count(pieces[0])}`, shade: pieces[0] % 2 };
    else box.tags.push({ text: plural(pieces.length, "piece"), tone: "piece-1" });
  },
  legend: (step) => [
    { label: sourceOf(step) },
    ...(countsCpu() ? [{ label: "piece", look: "piece-1" }] : []),
  ],
};

const ON_CPU = byCategory(
  (node, step) => markAt("cpu", node, step) && fallback().tag,
  () => "on-cpu",
  (step) => (totalsAt(step)[3] ? [{ label: fallback().place, look: "on-cpu" }] : []),
);

const FAILING = byCategory(
  (node, step) => String(markAt("fails", node, step) ?? "").split(":")[0] || undefined,
  () => "on-cpu",
  () => [],
);

/** @type {Overlay} */
const CANCELLED = {
  markOf: (node, step) => markAt("cancelled", node, step),
  paint(box, { sum }) {
    if (box.group) box.tags.push({ text: `${count(sum)} cancelled`, tone: "muted" });
    else box.classes.add("cancelled");
  },
  legend: (_, boxes) =>
    boxes.some((box) => box.classes.has("cancelled"))
      ? [{ label: "compiler cancels", look: "cancelled" }]
      : [],
};

/**
 * @param {"before" | "after"} side
 * @returns {Overlay}
 */
const added = (side) => ({
  markOf: (node, step) => (lives(node, page.span[1]) ? markAt(side, node, step) : undefined),
  paint(box, { sum }) {
    const place = box.group ? "before" : side;
    box.inserted = { ...box.inserted, [place]: sum + (box.inserted?.[place] ?? 0) };
  },
  legend: (_, boxes) =>
    side === "before" && boxes.some((box) => box.inserted)
      ? [{ label: "compiler adds", look: "inserted" }]
      : [],
});

export const TARGET_OVERLAYS = [PIECES, ON_CPU, FAILING, CANCELLED, added("before"), added("after")];

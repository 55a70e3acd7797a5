// What Cytoscape's one label per node cannot draw: frames below the graph; details, shapes and signs above it.

import { DETAIL, LINE_HEIGHT, TAG, textWidth, TITLE, TITLE_HEIGHT } from "passlens/graph/labels";
import { BOX_LOOKS, lookOf, PLAIN_BOX, SIGNS } from "passlens/graph/looks";
import { pathOf } from "passlens/graph/scene";
import { colour } from "passlens/theme";

const SIGN = { size: 12, weight: 700 };

const BAND = 8; // between a box and the outline around it

export const RADIUS = 7;

/** How far above the centre of its box the title stands. */
export const titleRise = (box) => (box.lines.length * LINE_HEIGHT) / 2;

export const grown = ({ left, top, width, height }, by) => ({
  left: left - by,
  top: top - by,
  width: width + 2 * by,
  height: height + 2 * by,
});

/** The tab that names an open group, and folds it when clicked. */
export function frameTab(frame) {
  const [left, top, width] = [frame.left + 8, frame.top - 9, textWidth(`▾ ${frame.title}`, TAG) + 12];
  return { left, top, width, height: 18, right: left + width, bottom: top + 18 };
}

// Nested frames take turns, so that depth shows without getting ever darker.
const groundOf = ({ level }) => (level % 2 ? "frame" : "canvas");

export function drawBelow(pen, { frames, boxes, edges }) {
  for (const frame of frames) {
    const dashed = frame.group.kind === "body";
    pen.rectangle(frame, {
      radius: 12,
      fill: colour(groundOf(frame)),
      border: colour(dashed ? "edge" : "frame-line"),
      dashed,
    });
  }
  drawOutlines(pen, boxes, edges);
  for (const box of boxes) {
    const look = lookOf(box.classes, BOX_LOOKS, PLAIN_BOX);
    if (look.halo)
      pen.rectangle(grown(box, 6), { radius: 12, fill: `${look.halo}38`, border: look.halo, stroke: 1.5 });
    if (box.group || box.classes.has("bundle")) {
      const sheet = { ...box, left: box.left + 4, top: box.top + 4 };
      pen.rectangle(sheet, { radius: RADIUS, fill: look.fill, border: colour("node-line") });
    }
  }
}

/** Boxes with one outline, and the edges between them, merge into a shape: first its rim, then its inside. */
function drawOutlines(pen, boxes, edges) {
  const isInner = ({ source, target }) => source.outline && source.outline.name === target.outline?.name;
  const bands = edges.filter(isInner).map(({ route, source }) => [pathOf(route), source]);
  const paint = (reach, suffix) => {
    const tint = ({ outline }) => colour(`piece-${outline.shade}${suffix}`);
    for (const [path, source] of bands) pen.path(path, { border: tint(source), stroke: 2 * reach });
    for (const box of boxes)
      if (box.outline) pen.rectangle(grown(box, reach), { radius: RADIUS + reach, fill: tint(box) });
  };
  paint(BAND + 1.25, "");
  paint(BAND, "-soft");
}

export function drawAbove(pen, { frames, boxes }) {
  for (const frame of frames) {
    const tab = frameTab(frame);
    pen.rectangle(tab, { radius: 6, fill: colour("group"), border: colour("frame-line") });
    pen.text(`▾ ${frame.title}`, tab.left + 6, tab.top + 9.5, {
      font: TAG,
      ink: colour("muted"),
      align: "left",
    });
  }
  for (const box of boxes) {
    drawDetails(pen, box);
    drawInserted(pen, box);
    drawMarks(pen, box);
  }
}

function drawDetails(pen, box) {
  const look = lookOf(box.classes, BOX_LOOKS, PLAIN_BOX);
  const isPlain = look.ink === colour("ink");
  const muted = colour(look.border === colour("heat") ? "ink" : "muted"); // grey is lost on orange
  const ink = box.transposes && isPlain ? colour("transpose-ink") : isPlain && !box.name ? muted : look.ink;
  const titleY = box.y - titleRise(box);
  box.lines.forEach((line, index) => {
    pen.text(line, box.x, titleY + TITLE_HEIGHT / 2 + 1.5 + index * LINE_HEIGHT, {
      font: DETAIL,
      ink: box.name && !index ? muted : ink,
    });
  });
  if (box.family && isPlain) {
    const bar = { left: box.left + 5, top: box.top + 7, width: 3, height: box.height - 14 };
    pen.rectangle(bar, { radius: 1.5, fill: colour(box.family) });
  }
  if (box.node && box.classes.has("removed")) {
    const width = textWidth(box.title, TITLE) + 4;
    pen.rectangle({ left: box.x - width / 2, top: titleY, width, height: 1 }, { fill: look.ink });
  }
  if (box.caption) {
    const [aside, below] = box.outline ? [BAND + 4, BAND + 8] : [8, box.group ? 12 : 9];
    const [right, y, width] = [box.x - aside, box.bottom + below, textWidth(box.caption, DETAIL)];
    const ground = `${colour(groundOf(box))}d0`; // fades the edges that pass behind the text
    pen.rectangle({ left: right - width, top: y - 6, width, height: 12 }, { fill: ground });
    pen.text(box.caption, right, y, { font: DETAIL, ink: colour("muted"), align: "right" });
  }
}

/** The Transposes that a compiler adds. They are in no file, so they take no room in the layout. */
function drawInserted(pen, box) {
  const look = box.inserted && lookOf(new Set(["inserted"]), BOX_LOOKS, PLAIN_BOX);
  for (const [side, number] of Object.entries(box.inserted ?? {})) {
    const text = number > 1 ? `+ ${number} Transposes` : "+ Transpose";
    const [left, width] = [box.x + 7, textWidth(text, TAG) + 12];
    const top = side === "before" ? box.top - 26 : box.bottom + 6;
    pen.rectangle({ left, top, width, height: 16 }, { ...look, radius: 5 });
    pen.text(text, left + width / 2, top + 8.5, { font: TAG, ink: look.ink });
  }
}

function drawMarks(pen, box) {
  if (box.classes.has("selected"))
    pen.rectangle(grown(box, 4), { radius: 10, border: colour("ink"), stroke: 2 });
  let left = box.left - 9;
  for (const [name, { sign, tone }] of Object.entries(SIGNS)) {
    if (box.classes.has(name))
      left += 3 + pill(pen, sign + (box.changes?.[name] ?? ""), left, box.top - (box.group ? 13 : 9), tone, SIGN);
  }
  if (box.outline?.isNamed) {
    const { name, shade } = box.outline;
    pill(pen, name, box.left - textWidth(name, TAG) - 14, box.y - 9, `piece-${shade}`, TAG);
  }
  let top = box.top - 9;
  for (const { text, tone } of box.tags) {
    pill(pen, text, box.right - 12, top, tone, TAG);
    top += 20;
  }
}

function pill(pen, text, left, top, tone, font) {
  const width = Math.max(textWidth(text, font) + 10, 18);
  pen.rectangle(
    { left, top, width, height: 18 },
    { radius: 9, fill: colour(tone), border: colour("canvas"), stroke: 1.5 },
  );
  pen.text(text, left + width / 2, top + 9.5, { font, ink: colour("on-tone") });
  return width;
}

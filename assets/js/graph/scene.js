// What is drawn at one step: the boxes and edges of an arrangement that exist then, with text and classes.

import { count, plural } from "passlens/format";
import { groupTitle } from "passlens/graph/arrangement";
import { DETAIL, nameLine, shapeCaption, stubTitle, textWidth, titleOf } from "passlens/graph/labels";
import { paintOverlays } from "passlens/graph/overlays";
import { mainWire } from "passlens/lineage";
import { nameIn } from "passlens/names";
import { inputsAt, isTranspose, lives, livesAtEnds } from "passlens/trace";

export const CHANGES = ["matched", "edited", "added", "removed"];

/** `state` is `{ change, span, selected, lights, overlays }`. */
export function composeScene(arrangement, state) {
  const { trace } = arrangement;
  const [from, to] = state.span;
  const boxes = new Map(); // by item
  const tallies = trace.groups.map(() => ({ nodes: 0, transposes: 0, earlier: 0, shown: 0 }));
  for (const node of arrangement.nodes) {
    if (!livesAtEnds(node, from, to)) continue;
    const tally = tallies[node.group];
    tally.shown++;
    if (node.key > 0 && lives(node, to)) {
      tally.nodes++;
      if (isTranspose(node)) tally.transposes++;
    }
    if (isTranspose(node) && lives(node, from)) tally.earlier++;
    const item = arrangement.hiddenBy[node.group] < 0 && arrangement.itemOf(node);
    if (item) boxes.set(item, item.bundle ? bundleBox(item) : nodeBox(arrangement, item, node, state));
  }
  sumUp(trace.groups, tallies);
  const folded = new Map(); // the box that stands for a node of shape arithmetic, by key
  for (const item of arrangement.items.values()) {
    if (item.group && tallies[item.group.index].shown)
      boxes.set(item, groupBox(item, tallies[item.group.index]));
    const wires = item.side && item.wires.filter((wire) => livesAtEnds(wire, from, to));
    if (!wires?.length) continue;
    boxes.set(item, item.isShapes ? shapesBox(arrangement, item, wires, state.span) : stubBox(item, wires));
    if (item.isShapes) for (const key of boxes.get(item).ends) if (!folded.has(key)) folded.set(key, boxes.get(item));
  }
  const boxFor = (node) => boxes.get(arrangement.itemOf(node)) ?? (arrangement.excerpt ? null : folded.get(node.key));
  paintOverlays(state.overlays ?? [], arrangement.nodes, boxFor, state.span);
  mark(arrangement, boxFor, state);
  const frames = [...arrangement.frames.values()]
    .filter(({ group }) => group.index > 0 && tallies[group.index].shown)
    .map(({ id, box, group, level }) => ({ id, ...box, group, level, title: groupTitle(group) }));
  return { boxes: [...boxes.values()], edges: edgesOf(arrangement, boxes, state), frames };
}

function sumUp(groups, tallies) {
  for (let index = groups.length - 1; index > 0; index--) {
    const [inner, outer] = [tallies[index], tallies[groups[index].parent]];
    outer.nodes += inner.nodes;
    outer.transposes += inner.transposes;
    outer.earlier += inner.earlier;
    outer.shown += inner.shown;
  }
}

const boxOf = (item, parts) => ({
  id: item.id,
  ...item.box,
  level: item.parent.level,
  lines: [],
  tags: [],
  ...parts,
});

function nodeBox(arrangement, item, node, { change, span }) {
  const { trace, excerpt } = arrangement;
  const kind = isTranspose(node) ? "transpose" : node.kind;
  const inputs = inputsAt(node, lives(node, span[1]) ? span[1] : span[0]);
  const box = boxOf(item, {
    node,
    title: titleOf(node),
    ...arrangement.textOf(item, node, inputs, trace.nodeAt(node.key, span[0])),
    family: kind === "transpose" ? null : node.family,
    classes: new Set([kind]),
  });
  // A layout that serves many steps has no room kept for the longer names of one.
  const name = box.name && nameLine(node, nameIn(trace, change, node));
  if (name && name !== box.name && textWidth(name, DETAIL) < box.width - 12) box.name = box.lines[0] = name;
  const times = excerpt?.times.get(node.key);
  if (times > 1) box.tags.push({ text: `× ${count(times)}`, tone: "muted" });
  return box;
}

function bundleBox(item) {
  const { title, lines, bundle } = item;
  const keys = bundle.map((node) => node.key);
  const classes = new Set(bundle.every(isTranspose) ? ["bundle", "transpose"] : ["bundle"]);
  return boxOf(item, { title, lines, keys, held: keys.length, classes });
}

/** Stands for all the shape arithmetic that these wires come from. */
function shapesBox(arrangement, item, wires, span) {
  const nodes = new Set(wires.map((wire) => wire.source));
  for (const node of nodes)
    for (const wire of node.wires)
      if (wire.source.isShape && livesAtEnds(wire, ...span) && !arrangement.items.has(`n${wire.source.key}`))
        nodes.add(wire.source);
  const keys = [...new Set([...nodes].map((node) => node.key))];
  const title = `▸ ${plural(keys.length, "shape node")}`;
  return boxOf(item, { title, keys, ends: keys, held: keys.length, classes: new Set(["shapes"]) });
}

function groupBox(item, { nodes, transposes, earlier, shown }) {
  const was = earlier === transposes ? "" : `${count(earlier)} → `;
  const line = plural(nodes, "node") + (was || transposes ? ` · ${was}${plural(transposes, "Transpose")}` : "");
  const box = boxOf(item, {
    group: item.group,
    title: `▸ ${groupTitle(item.group)}`,
    lines: [line],
    transposes,
    held: shown,
  });
  box.classes = new Set(["group"]);
  return box;
}

function stubBox(item, wires) {
  const nodes = wires.map((wire) => (item.side === "to" ? wire.target : wire.source));
  const ends = new Map(nodes.map((node) => [node.key, node]));
  const title = stubTitle(item.side, [...ends.values()]);
  return boxOf(item, { title, ends: [...ends.keys()], classes: new Set(["stub"]) });
}

/** Adds the classes of the step, the lights and the selection. A box of several nodes takes on theirs. */
function mark(arrangement, boxFor, { change, span, lights, selected }) {
  const { trace } = arrangement;
  const boxesOf = (keys) => {
    const counts = new Map();
    for (const key of keys) {
      const node = trace.nodeIn(key, span);
      const box = node && livesAtEnds(node, ...span) && boxFor(node);
      if (box) counts.set(box, (counts.get(box) ?? 0) + 1);
    }
    return counts;
  };
  for (const name of CHANGES) {
    for (const [box, number] of boxesOf(change[name])) {
      box.classes.add(name);
      if (box.held && !box.classes.has("bundle")) (box.changes ??= {})[name] = count(number);
      if (box.held) box.classes[number < box.held ? "add" : "delete"]("lasting");
    }
  }
  for (const { keys, name, tone = "info", label, tag = true } of lights) {
    for (const [box, number] of boxesOf(keys)) {
      box.classes.add(name).add(`lit-${tone}`);
      if (tag === "count") box.held && box.tags.push({ text: `× ${count(number)}`, tone });
      else if (label && tag) box.tags.push({ text: box.held ? `${label} × ${count(number)}` : label, tone });
    }
  }
  for (const box of boxesOf([selected]).keys()) if (!box.held) box.classes.add("selected");
}

function edgesOf(arrangement, boxes, { change, span, selected }) {
  const edges = [];
  const { endsOnly, from, to } = arrangement.stretch;
  const knowsBothSides = !endsOnly || from < to;
  const isShown = (item) => boxes.has(item);
  const captionOf = (wires) => shapeCaption(mainWire(wires).value, arrangement.excerpt?.captionLength);
  const leaving = new Map(); // by box
  for (const link of arrangement.links.values()) {
    const wires = link.wires.filter((wire) => livesAtEnds(wire, ...span));
    const [source, target] = [boxes.get(link.source), boxes.get(link.target)];
    if (!wires.length || !source || !target) continue;
    const classes = new Set();
    if (knowsBothSides && !link.wires.some((wire) => lives(wire, change.index))) classes.add("cut");
    if (knowsBothSides && !link.wires.some((wire) => lives(wire, change.from))) classes.add("new");
    if (source.node?.key === selected || target.node?.key === selected) classes.add("traced");
    if (!link.source.side) leaving.set(source, [...(leaving.get(source) ?? []), ...wires]);
    const route = arrangement.routeOf(link, isShown);
    edges.push({ id: link.id, source, target, classes, label: captionOf(wires), route });
  }
  for (const [box, wires] of leaving) {
    const lasting = wires.filter((wire) => lives(wire, span[1]));
    box.caption = captionOf(lasting.length ? lasting : wires);
  }
  return edges;
}

export function boundsOf(boxes) {
  const bounds = { left: Infinity, right: -Infinity, top: Infinity, bottom: -Infinity };
  for (const box of boxes) {
    bounds.left = Math.min(bounds.left, box.left);
    bounds.right = Math.max(bounds.right, box.right);
    bounds.top = Math.min(bounds.top, box.top);
    bounds.bottom = Math.max(bounds.bottom, box.bottom);
  }
  return bounds;
}

export const overlaps = (a, b) =>
  a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

/** The control points of the quadratic spline that follows a route, with an S at each sideways move. */
export function controlPoints(route) {
  const controls = [];
  let runStart = route[0][1];
  for (let index = 1; index < route.length; index++) {
    const [[x0, y0], [x1, y1]] = [route[index - 1], route[index]];
    if (Math.abs(x1 - x0) < 0.5) continue;
    const reach = (y1 - y0) * 0.48;
    // The spline passes midway between control points, so these two pin the straight run between the moves.
    if (y0 - runStart > 2 * reach) controls.push([x0, runStart + reach * 0.9], [x0, y0 - reach * 0.9]);
    controls.push([x0, y0 + reach], [x1, y1 - reach]);
    runStart = y1;
  }
  const [x, y] = route.at(-1);
  if (controls.length && y - runStart > 30) controls.push([x, runStart + 14]);
  return controls;
}

/** A route as the `d` of a path, which ends where the arrow's head begins. */
export function pathOf(route) {
  const [x, y] = route.at(-1);
  const controls = controlPoints(route);
  const curves = controls.map(([cx, cy], index) => {
    const next = controls[index + 1];
    return `Q${cx} ${cy} ${next ? `${(cx + next[0]) / 2} ${(cy + next[1]) / 2}` : `${x} ${y - 5}`}`;
  });
  return `M${route[0].join(" ")}${curves.join("")}L${x} ${y - 5}`;
}

// What to draw around a step: which nodes it is about, and for how many steps one layout can serve.

import { inputsAt, isTranspose, lives, livesAtEnds } from "passlens/trace";

const ROOM_FOR_NEW = 0.35; // the share of a drawing that may be kept free for nodes of other steps
const LEAST_ROOM = 40;

const knownKeys = new WeakMap(); // a range has thousands, and many ask for them

export function keysOf(step) {
  if (!knownKeys.has(step))
    knownKeys.set(step, [...new Set([...step.removed, ...step.added, ...step.edited, ...step.matched])]);
  return knownKeys.get(step);
}

/** The nodes that a step changed, or else those that it matched. */
export function changedKeys(step) {
  const keys = [...step.removed, ...step.added, ...step.edited];
  return keys.length ? keys : step.matched;
}

/** What to show of a step too large for the window: Transposes before other nodes, removed before added. */
export function leadingKeys(trace, step, span) {
  const inView = (keys) =>
    keys.map((key) => trace.nodeIn(key, span)).filter((node) => node && livesAtEnds(node, ...span));
  const [removed, added] = [inView(step.removed), inView(step.added)];
  const choices = [removed.filter(isTranspose), added.filter(isTranspose), removed, added];
  return choices.find((nodes) => nodes.length)?.map((node) => node.key) ?? [];
}

/** The boxes of a scene that an edge joins to one of these items. */
export function neighboursOf({ edges }, items) {
  const ids = new Set(items.map((item) => item.id));
  return edges
    .filter(({ source, target }) => ids.has(source.id) !== ids.has(target.id))
    .map(({ source, target }) => (ids.has(source.id) ? target : source));
}

function aliveAt(trace, step) {
  let number = 0;
  for (const node of trace.nodes.values()) if (lives(node, step)) number++;
  return number;
}

/** Whether two nodes change places in a step. No one layout reads from top to bottom on both sides of it. */
export function swapsNodes(trace, { edited, from, index }) {
  const feeders = (key, step) => inputsAt(trace.nodeAt(key, step), step).map((value) => value?.producer?.key);
  return edited.some((key) =>
    feeders(key, index).some((other) => other > 0 && feeders(other, from).includes(key)),
  );
}

/**
 * The steps that one layout serves: from here on in `direction`, while few nodes need room kept for them.
 * A folded graph shows little of itself, so it keeps little room.
 */
export function stretchFrom(trace, step, direction, isFolded) {
  const { steps } = trace;
  const stretch = { from: Math.max(step - 1, 0), to: step, now: Math.max(step - 1, 0) };
  let room = Math.max(LEAST_ROOM, isFolded ? 0 : ROOM_FOR_NEW * aliveAt(trace, stretch.now));
  // Edges that are yet to come bend the drawing too, which shows most between folded groups.
  const fits = (each, nodes) =>
    (room -= nodes.length + (isFolded && !each.onlyConstants ? each.readers.length / 4 : 0)) >= 0 && !swapsNodes(trace, each);
  if (swapsNodes(trace, steps[step])) return stretch;
  if (direction > 0) {
    while (stretch.to < trace.last && fits(steps[stretch.to + 1], steps[stretch.to + 1].added)) stretch.to++;
  } else {
    while (stretch.from > 0 && fits(steps[stretch.from], steps[stretch.from].removed)) stretch.from--;
  }
  return stretch;
}

/** The gaps in the before or after view of a range whose two ends are laid out together, per node in view. */
export function gapsBeside(trace, { removed, added, from, index }, view) {
  const hidden = { before: added, after: removed }[view]?.length;
  return hidden ? hidden / aliveAt(trace, view === "before" ? from : index) : 0;
}

/** The gaps that the steps of a stretch have left before this one, per node that is still there. */
export function gapsAt(trace, stretch, step) {
  const gone = trace.steps.slice(stretch.from + 1, step).reduce((sum, each) => sum + each.removed.length, 0);
  return gone && gone / aliveAt(trace, step);
}

// A step drawn on its own: its nodes, their neighbours, and stubs for the rest, laid out together.

import { Arrangement } from "passlens/graph/arrangement";
import { changedKeys, swapsNodes } from "passlens/graph/focus";
import { partsOf } from "passlens/graph/places";
import { isTranspose, lives, livesAtEnds } from "passlens/trace";

/**
 * @typedef {import("passlens/lineage").Node} Node
 * @typedef {import("passlens/lineage").Wire} Wire
 * @typedef {import("passlens/trace").Trace} Trace
 * @typedef {import("passlens/range").Change} Change
 * @typedef {"edited" | "removed" | "added"} State
 * @typedef {object} Style
 * @property {number} gap Between rows.
 * @property {number} captionLength
 * @property {"stubs" | "boxes" | "small"} neighbours With stubs beyond them, without, or as their operator alone.
 * @property {"joined" | "name"} [lines] Under its operator a box has all on one line, or only its name
 *   and a Transpose's perm.
 * @property {boolean} [mergesAlike] Nodes that are alike and stand side by side share one box.
 * @property {State[]} [mergesRuns] So do joined nodes in one of these states.
 */

export const READABLE = 0.73; // the zoom at which the letters under a title have 8 px
const TITLES_READABLE = 0.62;
const MOST_NEIGHBOURS = 4; // on each side of a node; a stub stands for the rest
const MOST_MATCHED = 20;
const SHORTEST_RUN = 3;
const WORTHWHILE = 1.04; // what a poorer style must gain in zoom

/** @type {Style[]} From the most generous to the most compact. */
const STYLES = [
  { gap: 32, captionLength: 38, neighbours: "stubs" },
  { gap: 28, captionLength: 26, neighbours: "boxes" },
  { gap: 27, captionLength: 18, neighbours: "small" },
  { gap: 16, captionLength: 0, neighbours: "small" },
  { gap: 14, captionLength: 0, neighbours: "small", lines: "joined" },
  { gap: 14, captionLength: 0, neighbours: "small", lines: "name" },
];
/** @type {State[]} */
const STATES = ["edited", "removed", "added"];
/** @type {Style[]} */
const LAST_RESORTS = [
  { ...STYLES[2], mergesAlike: true },
  { ...STYLES[3], mergesAlike: true },
  { ...STYLES[2], mergesAlike: true, mergesRuns: ["edited"] },
  { ...STYLES[4], mergesAlike: true, mergesRuns: ["edited"] },
  { ...STYLES[2], mergesAlike: true, mergesRuns: STATES },
  { ...STYLES[5], mergesAlike: true, mergesRuns: STATES },
];

/**
 * The most generous drawing that can be read in the room.
 * @param {Trace} trace
 * @param {Change} change
 * @param {import("passlens/graph/places").Place} place
 * @param {{ span: number[], wanted: Set<number>, zoomFor: (bounds: any) => number }} view Of parts that are alike,
 *   one with a `wanted` key is drawn.
 */
export function excerptOf(trace, change, place, { span, wanted, zoomFor }) {
  const parts = place.kinds.map((kind) => kind.find((part) => part.some(({ key }) => wanted.has(key))) ?? kind[0]);
  const times = new Map(parts.map((part, index) => [part[0].key, place.kinds[index].length]));
  const cast = castOf(trace, change, parts.flat(), place.nodes.length === changedKeys(change).length);
  const [from, to] = swapsNodes(trace, change) ? span : [change.from, change.index];
  /** @param {Style} style */
  const draw = (style) => {
    const bundles = bundlesOf(change, cast, style);
    const excerpt = { ...cast, ...style, change, times, bundles };
    const stretch = { from, to, now: from, endsOnly: true };
    const arrangement = new Arrangement(trace, stretch, /** @type {any} */ ({ excerpt }));
    return { arrangement, zoom: zoomFor(arrangement.bounds) };
  };
  let best = draw(STYLES[0]);
  /** @param {Style[]} styles */
  const improve = (styles) => {
    for (const style of styles) {
      if (best.zoom >= READABLE) return;
      const next = draw(style);
      if (next.zoom > best.zoom * WORTHWHILE) best = next;
    }
  };
  improve(STYLES.slice(1));
  if (best.zoom < TITLES_READABLE) improve(LAST_RESORTS);
  return best.arrangement;
}

/**
 * The `nodes` to draw, their `wires`, and the keys of the `changed` ones.
 * @param {Trace} trace
 * @param {Change} change
 * @param {Node[]} core
 * @param {boolean} isWhole Whether the change has no other nodes.
 */
function castOf(trace, change, core, isWhole) {
  const { from, index } = change;
  const changed = new Set(core.map((node) => node.key));
  const keys = new Set(changed);
  /** @type {(key: number) => Node[]} An edited node is two. */
  const versionsOf = (key) => trace.versions.get(key).filter((/** @type {Node} */ node) => livesAtEnds(node, from, index));
  /** @type {(key: number, side: "wires" | "feeds") => Wire[]} */
  const wiresOf = (key, side) =>
    versionsOf(key).flatMap((node) => node[side].filter((wire) => livesAtEnds(wire, from, index)));
  /** @type {(node: Node, others: Node[]) => Node[]} Shape arithmetic shows only beside its own kind. */
  const takeIn = (node, others) => {
    const fresh = others.filter((other) => !keys.has(other.key) && (node.isShape || !other.isShape));
    const taken = [...new Map(fresh.map((other) => [other.key, other])).values()];
    if (taken.length > MOST_NEIGHBOURS) taken.length = MOST_NEIGHBOURS - 2;
    for (const { key } of taken) keys.add(key);
    return taken;
  };
  if (isWhole) for (const key of change.matched.slice(0, MOST_MATCHED)) keys.add(key);
  for (const node of core) {
    const feeders = wiresOf(node.key, "wires").map((wire) => wire.source);
    const readers = wiresOf(node.key, "feeds").map((wire) => wire.target);
    takeIn(node, feeders);
    for (const reader of takeIn(node, readers)) {
      // What a reader gets in place of a removed node may come from afar.
      const lost = wiresOf(reader.key, "wires").filter((wire) => !lives(wire, index));
      const gained = wiresOf(reader.key, "wires").filter((wire) => !lives(wire, from));
      if (lost.length && gained.length <= 2)
        takeIn(
          node,
          gained.map((wire) => wire.source),
        );
    }
  }
  const nodes = [...keys].flatMap(versionsOf).sort((a, b) => a.rank - b.rank);
  const wires = new Set(nodes.flatMap((node) => [...node.wires, ...node.feeds]));
  return { nodes, wires, changed };
}

/**
 * The nodes that share a box, by the key of each.
 * @param {Change} change
 * @param {{ nodes: Node[], changed: Set<number> }} cast
 * @param {Style} style
 */
function bundlesOf(change, { nodes, changed }, { mergesAlike, mergesRuns = [] }) {
  /** @type {Map<number, Node[]>} */
  const bundles = new Map();
  if (!mergesAlike) return bundles;
  const single = [...new Map(nodes.map((node) => [node.key, node])).values()];
  /** @param {Node} node */
  const stateOf = ({ key }) => changed.has(key) && STATES.find((state) => change[state].includes(key));
  // A Transpose is part of no run, as it is what people look for.
  const runs = mergesRuns
    .map((state) => single.filter((node) => stateOf(node) === state && node.key > 0 && !isTranspose(node)))
    .flatMap((alike) => partsOf(alike, change))
    .filter((run) => run.length >= SHORTEST_RUN);
  const inRuns = new Set(runs.flat());
  const depths = depthsOf(nodes);
  /** @param {Node[]} unit */
  const signOf = (unit) => {
    const [first] = unit;
    const ops = new Set(unit.map((node) => (isTranspose(node) ? node.note : node.op)));
    return [stateOf(first), depths.get(first.key), ...[...ops].sort()].join();
  };
  const units = [...runs, ...single.filter((node) => !inRuns.has(node)).map((node) => [node])];
  for (const alike of Map.groupBy(units, signOf).values()) {
    const bundle = alike.flat();
    if (bundle.length > 1) for (const { key } of bundle) bundles.set(key, bundle);
  }
  return bundles;
}

/**
 * By key, the longest way down to each node from one that has no feeder among them.
 * @param {Node[]} nodes
 */
function depthsOf(nodes) {
  const versions = Map.groupBy(nodes, (node) => node.key);
  /** @type {Map<number, number>} */
  const depths = new Map();
  /** @type {(key: number) => number} */
  const depthOf = (key) => {
    if (!depths.has(key)) {
      depths.set(key, 0);
      const feeders = (versions.get(key) ?? []).flatMap((node) => node.wires.map((wire) => wire.source.key));
      depths.set(key, Math.max(-1, ...feeders.filter((each) => versions.has(each)).map(depthOf)) + 1);
    }
    return Number(depths.get(key));
  };
  for (const key of versions.keys()) depthOf(key);
  return depths;
}

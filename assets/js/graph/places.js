// Where in the model a step or a range makes its changes, in portions that one picture can show.

import { changedKeys } from "passlens/graph/focus";
import { positionOf } from "passlens/lineage";
import { livesAtEnds } from "passlens/trace";

/**
 * @typedef {import("passlens/lineage").Node} Node
 * @typedef {import("passlens/trace").Trace} Trace
 * @typedef {import("passlens/range").Change} Change
 * @typedef {Node[]} Part Changed nodes that edges join, in the model's order.
 * @typedef {object} Place
 * @property {Part[][]} kinds Parts that are alike. The picture shows one of each kind.
 * @property {Node[]} nodes Those of all its parts.
 * @property {number} group The innermost one around it.
 */

const WHOLE = { nodes: 30, parts: 6 }; // a change within these limits is one picture
const PORTION = { nodes: 14, parts: 3 }; // what a picture takes of a larger one
const EDITED_WEIGHT = 6; // any more edited nodes can share one box
const MANY = 3; // repeats

/** @type {WeakMap<Change, Place[]>} */
const knownPlaces = new WeakMap();

/**
 * @param {Trace} trace
 * @param {Change} change
 */
export function placesOf(trace, change) {
  const places = knownPlaces.get(change) ?? new Survey(trace, change).places();
  knownPlaces.set(change, places);
  return places;
}

/**
 * The place that holds one of these nodes, or else the one nearest to the first of them.
 * @param {Trace} trace
 * @param {Place[]} places
 * @param {Node[]} nodes
 */
export function nearestPlace(trace, places, nodes) {
  if (places.length < 2 || !nodes.length) return 0;
  const keys = new Set(nodes.map((node) => node.key));
  const holding = places.findIndex((place) => place.nodes.some((node) => keys.has(node.key)));
  if (holding >= 0) return holding;
  const [node] = nodes;
  const around = new Set(trace.groupsAround(node));
  const scores = places.map((place) => ({
    shared: trace.groupsAround(place).filter((group) => around.has(group) && group.kind !== "part").length,
    distance: place.nodes.reduce((least, each) => Math.min(least, Math.abs(positionOf(each) - positionOf(node))), Infinity),
  }));
  return scores.indexOf(scores.reduce((a, b) => ((b.shared - a.shared || a.distance - b.distance) > 0 ? b : a)));
}

/**
 * The sets of these nodes that edges join at either end of a change.
 * @param {Node[]} nodes
 * @param {Change} change
 * @returns {Part[]}
 */
export function partsOf(nodes, { from, index }) {
  const leaders = new Map(nodes.map(({ key }) => [key, key]));
  /** @param {number} key */
  const leaderOf = (key) => {
    for (let next; (next = Number(leaders.get(key))) !== key; key = next) leaders.set(key, Number(leaders.get(next)));
    return key;
  };
  for (const wire of nodes.flatMap((node) => [...node.wires, ...node.feeds])) {
    const [source, target] = [wire.source.key, wire.target.key];
    if (livesAtEnds(wire, from, index) && leaders.has(source) && leaders.has(target))
      leaders.set(leaderOf(target), leaderOf(source));
  }
  return [...Map.groupBy(nodes, (node) => leaderOf(node.key)).values()];
}

class Survey {
  /**
   * @param {Trace} trace
   * @param {Change} change
   */
  constructor(trace, change) {
    this.trace = trace;
    this.change = change;
    // The edited nodes of a range have been through unlike steps, so each counts in full.
    this.isRange = change.index - change.from > 1;
    this.edited = new Set(this.isRange ? [] : change.edited);
    this.layers = layersOf(trace.groups);
  }

  /** @returns {Place[]} */
  places() {
    const { trace, change } = this;
    /** @type {Node[]} */
    const nodes = changedKeys(change).flatMap(
      (/** @type {number} */ key) => trace.nodeIn(key, [change.from, change.index]) ?? [],
    );
    if (!nodes.length) return [];
    const parts = partsOf(nodes.sort(inOrder), change);
    const isSmall = this.#weight(nodes) <= WHOLE.nodes && parts.length <= WHOLE.parts;
    const layersOfKinds = this.#kinds(parts).map((kind) => new Set(kind.map((part) => this.#layerOf(part))));
    if (isSmall && layersOfKinds.every(({ size }) => size < MANY)) return [this.#place(parts.map((part) => [part]))];
    const byLayer = Map.groupBy(
      parts.flatMap((part) => this.#cut(part)).sort((a, b) => inOrder(middleOf(a), middleOf(b))),
      (part) => this.#layerOf(part),
    );
    return [...byLayer]
      .flatMap(([layer, inside]) => this.#portions(inside, layer > 0))
      .map((kinds) => this.#place(kinds))
      .sort((a, b) => inOrder(middleOf(a.kinds[0][0]), middleOf(b.kinds[0][0])));
  }

  /** @param {Node[]} nodes */
  #weight(nodes) {
    const edited = nodes.filter((node) => this.edited.has(node.key)).length;
    return nodes.length - edited + Math.min(edited, EDITED_WEIGHT);
  }

  /** @param {Part} part */
  #layerOf(part) {
    return this.layers[middleOf(part).group];
  }

  /** @param {Part[]} parts */
  #kinds(parts) {
    /** @param {Node} node */
    const sign = ({ op, note, born, died }) => `${op} ${note} ${born > this.change.from} ${died > this.change.index}`;
    return [...Map.groupBy(parts, (part) => part.map(sign).sort().join()).values()];
  }

  /**
   * A part that is too large is cut between layers, and then into stretches.
   * @param {Part} part
   * @returns {Part[]}
   */
  #cut(part) {
    if (this.#weight(part) <= (this.isRange ? PORTION : WHOLE).nodes) return [part];
    const layers = [...Map.groupBy(part, (node) => this.layers[node.group]).values()];
    if (layers.length > 1) return layers.flatMap((nodes) => partsOf(nodes, this.change).flatMap((each) => this.#cut(each)));
    const even = Math.ceil(part.length / Math.ceil(part.length / PORTION.nodes));
    /** @type {Part[]} */
    const stretches = [[]];
    for (const node of part) {
      if (!this.edited.has(node.key) && this.#weight(lastOf(stretches)) >= even) stretches.push([]);
      lastOf(stretches).push(node);
    }
    return stretches;
  }

  /**
   * Within a layer, one part stands for all that are like it. Elsewhere each is a repeat of its own.
   * @param {Part[]} parts
   * @param {boolean} isLayer
   * @returns {Part[][][]}
   */
  #portions(parts, isLayer) {
    const [singles, alike] = [parts.map((part) => [part]), this.#kinds(parts)];
    if (!isLayer && alike.length === 1) return singles.map((kind) => [kind]);
    /** @type {(kinds: Part[][], most: typeof WHOLE) => boolean} */
    const fit = (kinds, most) =>
      kinds.length <= most.parts && this.#weight(kinds.flatMap(([part]) => part)) <= most.nodes;
    if (fit(singles, PORTION)) return [singles];
    /** @type {Part[][][]} */
    const portions = [];
    for (const kind of isLayer ? alike : singles) {
      if (portions.length && fit([...lastOf(portions), kind], PORTION)) lastOf(portions).push(kind);
      else portions.push([kind]);
    }
    return portions;
  }

  /**
   * @param {Part[][]} kinds
   * @returns {Place}
   */
  #place(kinds) {
    const nodes = kinds.flat(2);
    // A group comes after its parent.
    const group = nodes
      .map((node) => node.group)
      .reduce((a, b) => {
        while (a !== b) [a, b] = [Math.min(a, b), this.trace.groups[Math.max(a, b)].parent];
        return a;
      });
    return { kinds, nodes, group: group || this.#layerOf(kinds[0][0]) };
  }
}

/** @type {(a: Node, b: Node) => number} */
const inOrder = (a, b) => positionOf(a) - positionOf(b) || a.rank - b.rank;

/** @param {Part} part */
const middleOf = (part) => part[part.length >> 1];

/** @type {<T>(list: T[]) => T} */
const lastOf = (list) => list[list.length - 1];

/**
 * For each group, the innermost layer around it, or 0. Layers are modules whose names differ only in a number.
 * @param {{ parent: number, name: string, kind: string }[]} groups
 */
function layersOf(groups) {
  /** @param {{ name: string }} group */
  const stemOf = ({ name }) => name.replace(/\d+/g, "#");
  const families = Map.groupBy(groups, stemOf);
  /** @type {number[]} */
  const layers = [];
  groups.forEach((group, index) => {
    const isLayer = group.kind === "module" && families.get(stemOf(group))?.some(({ name }) => name !== group.name);
    layers.push(isLayer ? index : (layers[group.parent] ?? 0));
  });
  return layers;
}

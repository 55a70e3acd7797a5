// Which groups are open. The aim is a few hundred boxes on the canvas, whatever the size of the model.

import { lives } from "passlens/trace";

const SHOWN_WHOLE = 480; // a model of at most this many nodes starts unfolded
const BUDGET = 200; // boxes that steps and searches may have open at once
const FEWEST = 12; // an overview with fewer boxes says too little
const UNDIVIDED = 120; // nodes that a group shows without parts
const LEAST_FRAMED = 4;
export const MOST_UNFOLDED = 2500;

export class Folding {
  isUnfolded = false; // all groups were opened at once
  showsShapes = false; // all shape arithmetic is drawn
  #shapes = new Set(); // the keys of that which a click or a search unfolded
  #open = new Set();
  #automatic = new Set(); // opened by a step or a search, least recent first

  constructor(trace) {
    this.trace = trace;
    // Bodies stand side by side, so they soon make a drawing too wide to read.
    const hasBodies = trace.groups.some((group) => group.kind === "body");
    if (this.total(0) <= (hasBodies ? SHOWN_WHOLE / 4 : SHOWN_WHOLE)) this.unfoldAll();
    else this.foldAll(0);
  }

  shows = (node) => !node.isShape || this.showsShapes || this.#shapes.has(node.key);

  /** Tells whether any of these nodes was shape arithmetic that was folded away. */
  unfoldShapes(nodes) {
    const hidden = nodes.filter((node) => !this.shows(node));
    for (const { key } of hidden) this.#shapes.add(key);
    return hidden.length > 0;
  }

  setShowsShapes(shows) {
    this.showsShapes = shows;
    this.#shapes.clear();
  }

  /** Whether each of these nodes has a box of its own. */
  draws(nodes, step) {
    if (!nodes.every(this.shows)) return false;
    const closed = nodes.flatMap((node) => this.trace.groupsAround(node)).filter(({ index }) => !this.isOpen(index));
    if (closed.some((group) => group.kind === "module" && !this.isOpen(group.parent))) return false;
    return !closed.length || !closed.map(this.states(step)).includes("folded");
  }

  /** How to draw each group around a step. Those that the passes have all but emptied are not worth a frame. */
  states(step) {
    const { held } = this.#sizes(step);
    return ({ index, parent, kind }) => {
      const isNeedless = kind === "part" && (this.isUnfolded || (parent > 0 && held[parent] <= UNDIVIDED));
      if (kind !== "body" && (isNeedless || held[index] < LEAST_FRAMED)) return "dissolved";
      return this.isOpen(index) ? "open" : "folded";
    };
  }

  isOpen = (index) => this.#open.has(index);

  get hasGroups() {
    return this.trace.groups.length > 1;
  }

  total(step) {
    return this.#sizes(step).nodes;
  }

  toggle(index) {
    if (!this.#open.delete(index)) this.#open.add(index);
    this.#automatic.delete(index);
  }

  unfoldAll() {
    this.isUnfolded = true;
    this.#open = new Set(this.trace.groups.keys());
    this.#automatic.clear();
  }

  /** Folds all but the groups that merely wrap others. */
  foldAll(step) {
    const { members, held } = this.#sizes(step);
    this.isUnfolded = false;
    this.#open = new Set([0]);
    this.#shapes.clear();
    this.#automatic.clear();
    for (let shown = members[0]; shown < FEWEST;) {
      const folded = this.trace.groups.filter(
        ({ index, parent, kind }) => kind !== "body" && this.isOpen(parent) && !this.isOpen(index),
      );
      const [largest] = folded.sort((a, b) => held[b.index] - held[a.index]);
      if (!largest || held[largest.index] < held[0] / 2) break;
      this.#open.add(largest.index);
      shown += members[largest.index];
    }
  }

  /** Opens the groups around as many of these nodes as the budget allows. Tells whether any opened. */
  reveal(nodes, step) {
    const chains = [...new Map(nodes.map((node) => [node.group, node])).values()].map((node) =>
      this.trace.groupsAround(node).map((group) => group.index),
    );
    if (chains.every((chain) => chain.every(this.isOpen))) return false;
    const { members } = this.#sizes(step);
    const cost = (groups) => groups.reduce((sum, index) => sum + members[index], 0);
    const needed = new Set();
    for (const chain of chains) {
      const more = chain.filter(
        (index) => !needed.has(index) && (!this.isOpen(index) || this.#automatic.has(index)),
      );
      if (needed.size && cost([...needed, ...more]) > BUDGET) break;
      for (const index of more.reverse()) needed.add(index); // inner groups first, so they close first
    }
    const opens = [...needed].some((index) => !this.isOpen(index));
    for (const index of needed) {
      this.#open.add(index);
      this.#automatic.delete(index);
      this.#automatic.add(index);
    }
    for (const index of opens ? this.#automatic : []) {
      if (needed.has(index) || cost([...this.#automatic]) <= BUDGET) break;
      this.toggle(index);
    }
    return opens;
  }

  /** Per group: its direct `members`, and all the nodes `held` in it, without folded shape arithmetic. */
  #sizes(step) {
    const { groups, nodes } = this.trace;
    const members = groups.map(() => 0);
    let total = 0;
    for (const node of nodes.values()) {
      if (!lives(node, Math.max(step - 1, 0), step)) continue;
      total++;
      if (this.shows(node)) members[node.group]++;
    }
    const held = [...members];
    for (let index = groups.length - 1; index > 0; index--) {
      held[groups[index].parent] += held[index];
      if (held[index]) members[groups[index].parent]++;
    }
    return { members, held, nodes: total };
  }
}

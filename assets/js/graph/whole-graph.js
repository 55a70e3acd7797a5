// The drawing of the whole model. It keeps its layout from step to step, and makes a new one only when it must.

import { Arrangement } from "passlens/graph/arrangement";
import { gapsAt, gapsBeside, keysOf, stretchFrom, swapsNodes } from "passlens/graph/focus";
import { Folding } from "passlens/graph/folding";
import { positionOf } from "passlens/lineage";
import { page } from "passlens/page";
import { lives } from "passlens/trace";

/**
 * @typedef {import("passlens/lineage").Node} Node
 * @typedef {{ from: number, to: number, now: number, endsOnly?: boolean }} Stretch
 * @typedef {{ x: number, y: number }} Point
 */

const FEW_GROUPS = 3; // a range that changes more is shown on the folded graph
const FEW_GAPS = 0.15;
const BEGINNING = 70; // nodes that fill the first window, and more
const TINY = 40; // nodes; in such a model, unfolding a step's shape arithmetic moves little

export class WholeGraph {
  /** @type {any} An Arrangement, once one has been needed. */
  arrangement = null;
  isFinal = false; // laid out with the shapes and layouts that come at the end of a run
  #isStale = false;
  /** @type {Set<number>} The shape arithmetic that is unfolded for this step only. */
  #touched = new Set();

  /** @param {import("passlens/trace").Trace} trace */
  constructor(trace) {
    this.trace = trace;
    this.folding = new Folding(trace);
    this.isTiny = this.folding.total(0) <= TINY;
  }

  get gaps() {
    const { stretch } = this.arrangement;
    if (page.isRange) return stretch.from < stretch.to ? gapsBeside(this.trace, change(), page.view) : 0;
    return gapsAt(this.trace, stretch, page.step);
  }

  /** Whether the layout does not serve the view that was just chosen. */
  get isOutOfView() {
    const { from, to } = this.arrangement.stretch;
    return swapsNodes(this.trace, change()) || (page.isRange && (from === to || this.gaps > FEW_GAPS));
  }

  expire() {
    this.#isStale = true;
  }

  /**
   * Tells whether the graph, folded as it is, has a box for each node of the change.
   * A range that is spread over a large model has those of the folded groups.
   * @param {Node[]} nodes
   */
  prepareFor(nodes) {
    this.#touch(this.isTiny ? nodes : []);
    const isSpread = this.#isSpread(nodes);
    if (isSpread) this.#foldAll();
    return isSpread || this.isTiny || this.folding.draws(nodes, firstStep());
  }

  /**
   * Unfolds what hides these nodes of the change.
   * @param {Node[]} nodes
   * @param {boolean} always Even those of a range that is best seen on the folded graph.
   */
  open(nodes, always) {
    const all = this.#nodesOf(keysOf(change()));
    this.#touch(this.folding.isUnfolded || all.length < 2 * TINY ? all : nodes);
    if (!always && this.#isSpread(all)) this.#foldAll();
    else this.folding.reveal(nodes, firstStep());
  }

  /**
   * Unfolds what hides these nodes, and tells whether anything did.
   * @param {Node[]} nodes
   */
  reveal(nodes) {
    const unfolds = this.folding.unfoldShapes(nodes.filter((node) => !this.#touched.has(node.key)));
    return this.folding.reveal(nodes, firstStep()) || unfolds;
  }

  /** @param {boolean} folded */
  setFolded(folded) {
    if (folded) this.#foldAll();
    else this.folding.unfoldAll();
  }

  /**
   * Goes along to the step that is shown, and tells whether that took a new layout.
   * @param {number} from The step before.
   * @param {Point} centre
   */
  follow(from, centre) {
    const { step } = page;
    const stretch = this.#isStale || this.isFinal !== page.finished ? null : this.arrangement?.stretch;
    const isCovered = stretch && !page.isRange && covers(stretch, step);
    // After a leap nobody looks for a node in its old place, so that is the time to close gaps.
    if (isCovered && !(Math.abs(step - from) > 1 && this.gaps > FEW_GAPS)) return false;
    this.layOut(centre, { stretch: this.#stretch(step === from - 1 ? -1 : 1) });
    return true;
  }

  /**
   * Lays out only the beginning of a long graph, for its first picture. Tells whether it is one.
   * @param {Point} centre
   */
  begin(centre) {
    /** @type {Node[]} */
    const nodes = [...this.trace.nodes.values()].filter((node) => lives(node, 0) && this.folding.shows(node));
    if (!this.folding.isUnfolded || nodes.length < 3 * BEGINNING) return false;
    const last = nodes.map(positionOf).sort((a, b) => a - b)[BEGINNING];
    const only = nodes.filter((node) => positionOf(node) <= last);
    this.layOut(centre, { stretch: { from: 0, to: 0, now: 0 }, only });
    this.expire();
    return true;
  }

  /**
   * Lays out anew, so that `anchor`, or else what is nearest to the `centre`, stays where it is.
   * @param {Point} centre
   * @param {{ stretch?: Stretch, anchor?: any, only?: Node[] }} [how]
   */
  layOut({ x, y }, { stretch = this.#stretch(), anchor, only } = {}) {
    const earlier = this.arrangement;
    // All views of a range have the same groups.
    const stateOf = this.folding.states(page.isRange ? firstStep() : stretch.now + 1);
    const shows = (/** @type {Node} */ node) => this.folding.shows(node) || this.#touched.has(node.key);
    const next = new Arrangement(this.trace, stretch, /** @type {any} */ ({ stateOf, shows, only }));
    [this.arrangement, this.isFinal, this.#isStale] = [next, page.finished, false];
    if (!earlier) return;
    const distance = (/** @type {{ box: Point }} */ { box }) => Math.hypot(box.x - x, box.y - y);
    const things = [...earlier.items.values(), ...earlier.frames.values()].filter((each) => each.parent);
    const nearest = things.sort((a, b) => distance(a) - distance(b));
    const kept = [anchor, ...nearest].find((each) => each && next.find(each.id));
    if (kept) next.alignWith(kept);
  }

  /** @param {number[]} keys */
  itemsOf(keys) {
    return [...new Set(this.#nodesOf(keys).map((node) => this.arrangement.itemOf(node)))].filter(Boolean);
  }

  /**
   * What must be in view for a change to be understood: its nodes, and both ends of the edges that it makes.
   * @param {number[]} keys
   */
  boxesOfChange(keys) {
    const { from, index } = change();
    const items = new Set(this.itemsOf(keys));
    for (const { source, target, wires } of this.arrangement.links.values()) {
      /** @param {number} step */
      const exists = (step) => wires.some((/** @type {object} */ wire) => lives(wire, step));
      if (exists(index) && !exists(from)) items.add(source).add(target);
    }
    return [...items].map((item) => item.box);
  }

  /** @param {{ index: number }} group A folded one. */
  firstNodeIn({ index }) {
    return this.arrangement.nodes.find((/** @type {Node} */ node) => this.arrangement.hiddenBy[node.group] === index);
  }

  /** @type {(keys: number[]) => Node[]} */
  #nodesOf = (keys) => keys.flatMap((key) => this.trace.nodeIn(key, /** @type {[any, any]} */ (page.span)) ?? []);

  /** @param {Node[]} nodes */
  #touch(nodes) {
    const hidden = nodes.filter((node) => !this.folding.shows(node));
    this.#isStale ||= hidden.length + this.#touched.size > 0;
    this.#touched = new Set(hidden.map((node) => node.key));
  }

  /** @param {Node[]} nodes */
  #isSpread(nodes) {
    return page.isRange && !this.folding.isUnfolded && new Set(nodes.map((node) => node.group)).size > FEW_GROUPS;
  }

  #foldAll() {
    this.folding.foldAll(firstStep());
    this.expire();
  }

  /** @returns {Stretch} */
  #stretch(direction = 1) {
    const { step, span } = page;
    if (page.isRange) return { from: span[0], to: span[1], now: span[0], endsOnly: true };
    if (page.view === "after" && swapsNodes(this.trace, change())) return { from: step, to: step, now: step };
    return stretchFrom(this.trace, step, direction, !this.folding.isUnfolded);
  }
}

/** @type {() => import("passlens/range").Change} */
const change = () => /** @type {any} */ (page.change);

const firstStep = () => Math.min(change().from + 1, page.step);

/** @type {(stretch: Stretch, step: number) => boolean} */
const covers = ({ from, to, endsOnly }, step) => !endsOnly && from <= Math.max(step - 1, 0) && step <= to;

// Where everything stands during a stretch of steps. All nodes that exist at any time in the stretch
// are laid out together, so a node keeps its place while others come and go around it.

import { clamp, tail } from "passlens/format";
import {
  bundleText,
  DETAIL,
  editLine,
  linesOf,
  nameLine,
  shapeCaption,
  sizeOf,
  stubTitle,
  TAG,
  textWidth,
  titleOf,
} from "passlens/graph/labels";
import { assignRows } from "passlens/graph/rows";
import { Sheet } from "passlens/graph/sheet";
import { nameIn } from "passlens/names";
import { isTranspose, lives, livesIn } from "passlens/trace";

const LONGEST_EDGE = 18; // rows; a longer one is cut, and drawn as two stubs
const LONGEST_DROP = 50; // rows, with those of open groups
const SHORT_EDGE = 4;
const STUB = { width: 104, height: 18, captionWidth: 0 };
const SMALL_HEIGHT = 21;
const FOLDED_LINE = "0,000 nodes · 00 → 00 Transposes";

export const groupTitle = (group) => tail(group.name, 44);

export class Arrangement {
  items = new Map(); // by id: nodes, folded groups and stubs
  frames = new Map(); // by id: open groups, outermost first
  links = new Map();
  nodes = []; // those that exist in the stretch, drawn or not; of an excerpt, only its own

  hiddenBy = [-1]; // for each group, the outermost folded group that hides it, or -1
  #folded = []; // the items of folded groups, by the group's index
  #bundled = new Map(); // the items that several nodes share, by the key of each
  #homes = [0]; // for each group, the one whose frame takes its members

  /**
   * `stretch` is `{ from, to, now, endsOnly? }`; the edges that exist at step `now` are the straightest.
   * `stateOf(group)` is "open", "folded" or "dissolved". Shape arithmetic is folded away unless it `shows`.
   * An `excerpt`, as excerpt.js makes it, has only some nodes, and no groups. With `only`, the other nodes are left out.
   */
  constructor(trace, stretch, { stateOf = () => "dissolved", shows = () => true, excerpt = null, only = null } = {}) {
    Object.assign(this, { trace, stretch, shows, excerpt, only });
    for (const group of trace.groups.slice(1)) {
      const [state, above] = [stateOf(group), this.hiddenBy[group.parent]];
      this.hiddenBy.push(above < 0 && state === "folded" ? group.index : above);
      this.#homes.push(state === "dissolved" ? this.#homes[group.parent] : group.index);
    }
    this.root = this.#frame(0);
    this.#collect();
    this.#cutLongLinks();
    for (const link of this.links.values()) {
      link.legs = legsOf(link);
      for (const [frame, from, to] of link.legs) frame.sheet.connect(link.source, from, to, link.weight);
    }
    for (const frame of [...this.frames.values()].reverse()) {
      Object.assign(frame, frame.sheet.layOut(textWidth(groupTitle(frame.group), TAG) + 60));
    }
    Object.assign(this.root, { x: 0, top: 0 });
    this.#locate();
  }

  /** The node itself, or the folded group or the bundle that holds it. */
  itemOf(node) {
    const folded = this.hiddenBy[node.group];
    if (folded >= 0) return this.#folded[folded];
    return this.#bundled.get(node.key) ?? this.items.get(`n${node.key}`);
  }

  /** Around all that is drawn, with the signs above the boxes and the captions below. */
  get bounds() {
    const boxes = [...this.items.values()].map((item) => item.box);
    const { left, right } = this.root.box;
    const top = Math.min(...boxes.map((box) => box.top)) - 10;
    const bottom = Math.max(...boxes.map((box) => box.bottom)) + 4;
    return { left: left + 12, right: right - 12, top, bottom };
  }

  /** The text under the title of a node's box. `earlier` is the version that an edit replaces. */
  textOf(item, node, inputs, earlier = node) {
    const { trace, excerpt } = this;
    if (item.isSmall) return { name: "", lines: [] };
    const name = nameLine(node, excerpt ? nameIn(trace, excerpt.change, node) : undefined);
    const lines = [...linesOf(trace, node, inputs), editLine(trace, earlier, node)].filter(Boolean);
    const first = [name, lines[0]].filter(Boolean);
    if (excerpt?.lines === "joined") return { name: "", lines: first.length ? [first.join("   ")] : [] };
    if (excerpt?.lines === "name") return { name, lines: first.slice(0, isTranspose(node) ? 2 : 1) };
    return { name, lines: name ? [name, ...lines] : lines };
  }

  find(id) {
    return this.items.get(id) ?? this.frames.get(id);
  }

  /** Moves the whole drawing so that an item's top centre is where it was in an earlier one. */
  alignWith(earlier) {
    const { box } = this.find(earlier.id);
    this.root.x += earlier.box.x - box.x;
    this.root.top += earlier.box.top - box.top;
    this.#locate();
  }

  #frame(wanted) {
    const index = this.#homes[wanted];
    if (!this.frames.has(`g${index}`)) {
      const group = this.trace.groups[index];
      const frame = { id: `g${index}`, group, sheet: new Sheet(this.excerpt?.gap), captionWidth: 0 };
      if (index > 0) this.#adopt(frame, this.#frame(group.parent));
      frame.level = index > 0 ? frame.parent.level + 1 : 0;
      this.frames.set(frame.id, frame);
    }
    return this.frames.get(`g${index}`);
  }

  #adopt(item, frame) {
    item.parent = frame;
    frame.sheet.members.push(item);
    if (!item.sheet) this.items.set(item.id, item);
    if (!item.sheet && item.group) this.#folded[item.group.index] = item;
    return item;
  }

  #collect() {
    const { trace, stretch, excerpt } = this;
    const itemOf = new Map();
    for (const node of excerpt?.nodes ?? this.only ?? trace.nodes.values()) {
      if (!livesIn(node, stretch)) continue;
      this.nodes.push(node);
      if (node.isShape && !this.shows(node)) continue;
      const item = this.itemOf(node) ?? this.#newItem(node);
      itemOf.set(node, item);
      if (item.key !== undefined) this.#makeRoom(item, node);
    }
    for (const wire of excerpt?.wires ?? trace.wires) {
      if (!livesIn(wire, stretch)) continue;
      const [source, target] = [itemOf.get(wire.source), itemOf.get(wire.target)];
      if (source === target) continue;
      if (source && target) this.#link(source, target, [wire]);
      else this.#leadOut(wire, source ?? target, source ? "to" : "from");
    }
  }

  /** Gives a stub to a wire of which only one end is drawn. */
  #leadOut(wire, item, side) {
    const [near, far] = side === "to" ? [wire.source, wire.target] : [wire.target, wire.source];
    if (item.group || (side === "to" && far.isShape && !near.isShape)) return;
    const { excerpt } = this;
    if (excerpt && !excerpt.changed.has(near.key)) {
      // Beyond a neighbour, a stub only tells where the data comes from or goes to.
      const inward = side === "to" ? near.feeds.map((each) => each.target) : near.wires.map((each) => each.source);
      if (excerpt.neighbours !== "stubs" || far.isShape || inward.some(({ key }) => excerpt.changed.has(key))) return;
    }
    const stub = this.#stub(side, item, [wire], side === "from" && far.isShape);
    this.#link(...(side === "to" ? [item, stub] : [stub, item]), [wire]);
  }

  #newItem(node) {
    const { excerpt } = this;
    const group = this.trace.groups[this.hiddenBy[node.group]];
    const bundle = excerpt?.bundles.get(node.key);
    const item = { captionWidth: 0 };
    if (group) Object.assign(item, { id: `g${group.index}`, group }, sizeOf(`${groupTitle(group)} ▸`, [FOLDED_LINE]));
    else if (bundle) {
      const { title, lines } = bundleText(this.trace, bundle);
      Object.assign(item, { id: `b${bundle[0].key}`, bundle, title, lines }, sizeOf(title, lines));
      for (const { key } of bundle) this.#bundled.set(key, item);
    } else {
      const isSmall = excerpt?.neighbours === "small" && !excerpt.changed.has(node.key);
      Object.assign(item, { id: `n${node.key}`, key: node.key, isSmall, width: 0, height: 0 });
    }
    return this.#adopt(item, this.#frame(group ? group.parent : node.group));
  }

  #makeRoom(item, node) {
    const { trace, stretch } = this;
    const earlier = trace.nodeAt(node.key, stretch.endsOnly ? stretch.from : Math.max(node.born - 1, stretch.from));
    node.wirings.forEach(({ from, inputs }, index) => {
      if (from > stretch.to || node.wirings[index + 1]?.from <= stretch.from) return;
      const { width, height } = sizeOf(titleOf(node), this.textOf(item, node, inputs, earlier).lines);
      item.width = Math.max(item.width, width);
      item.height = item.isSmall ? SMALL_HEIGHT : Math.max(item.height, height);
    });
    const caption = shapeCaption(node.outputs[0], this.excerpt?.captionLength);
    item.captionWidth = Math.max(item.captionWidth, textWidth(caption, DETAIL));
  }

  #link(source, target, wires) {
    const id = `${source.id}>${target.id}`;
    if (!this.links.has(id)) this.links.set(id, { id, source, target, wires: [], weight: 1 });
    const link = this.links.get(id);
    for (const wire of wires) {
      link.wires.push(wire);
      // Sizes and weights give way to the data, and the edges of other steps to those of this one.
      const isAside = wire.value?.type === "int64" || wire.source.origin !== "data";
      link.weight = Math.max(link.weight, (isAside ? 3 : 9) * (lives(wire, this.stretch.now) ? 1 : 0.5));
    }
  }

  #cutLongLinks() {
    const links = [...this.links.values()];
    const ends = links.map((link) => [...siblings(link.source, link.target), link.weight]);
    const edges = Map.groupBy(ends, ([from]) => from.parent);
    for (const frame of [...this.frames.values()].reverse())
      frame.span = assignRows(frame.sheet.members, edges.get(frame) ?? []);
    const lengths = ends.map(([from, to]) => to.row - from.row);
    // What feeds every layer, such as a mask, gets stubs at all of them and not only at the far ones.
    const farReaching = new Set(
      links.filter((_, index) => lengths[index] > LONGEST_EDGE).map((link) => link.source),
    );
    // An open group is one row of its parent, and many to the eye.
    const lineOf = (item) => (item.parent ? item.line + lineOf(item.parent) : 0);
    const drop = ({ source, target }) => lineOf(target) - lineOf(source);
    const drops = Map.groupBy(
      links.filter((link) => drop(link) > LONGEST_DROP),
      (link) => link.source,
    );
    links.forEach((link, index) => {
      const longest = farReaching.has(link.source) ? SHORT_EDGE : LONGEST_EDGE;
      const feedsMany = drops.get(link.source)?.length > 1 && drop(link) > LONGEST_EDGE;
      if (lengths[index] > 0 && lengths[index] <= longest && !feedsMany) return;
      this.links.delete(link.id);
      this.#link(link.source, this.#stub("to", link.source, link.wires), link.wires);
      this.#link(this.#stub("from", link.target, link.wires), link.target, link.wires);
    });
  }

  #stub(side, item, wires, isShapes = false) {
    const id = `${isShapes ? "shapes" : side}-${item.id}`;
    const [row, line] = [item.row, item.line].map((each) => each + (side === "to" ? 1 : -1));
    const stub =
      this.items.get(id) ?? this.#adopt({ id, side, isShapes, row, line, wires: [], ...STUB }, item.parent);
    for (const wire of wires) stub.wires.push(wire);
    for (const wire of isShapes ? [] : wires)
      stub.width = Math.max(stub.width, textWidth(stubTitle(side, [side === "to" ? wire.target : wire.source]), TAG) + 14);
    return stub;
  }

  /** Turns places within sheets into places in the drawing. */
  #locate() {
    for (const item of [...this.frames.values(), ...this.items.values()]) {
      const origin = item.parent?.box ?? { x: 0, top: 0 };
      const [x, top] = [origin.x + item.x, origin.top + item.top];
      const { width, height } = item;
      item.box = {
        x,
        y: top + height / 2,
        top,
        bottom: top + height,
        left: x - width / 2,
        captionWidth: item.captionWidth,
        right: x + width / 2,
        width,
        height,
      };
    }
  }

  /** The corners of a link's way. It bends only around items that are shown. */
  routeOf({ source, target, legs }, isShown) {
    const legPoints = ([frame, , end]) => shifted(frame.sheet.path(source, end, isShown), frame.box);
    return fanIn(legs.flatMap(legPoints), target.box);
  }
}

const shifted = (points, { x, top }) => points.map((point) => [point[0] + x, point[1] + top]);

/** Edges that come from the side land beside the centre, so that their arrows do not pile up. */
function fanIn(points, target) {
  const reach = target.width / 2 - 14;
  const shift = clamp((points.at(-3)[0] - target.x) * 0.2, -reach, reach);
  for (const point of points.slice(-2)) point[0] += shift;
  return points;
}

/** The two members of one group that are, or hold, these items. */
function siblings(a, b) {
  while (a.parent !== b.parent) {
    if (a.parent.level >= b.parent.level) a = a.parent;
    else b = b.parent;
  }
  return [a, b];
}

/** `[frame, from, to]` for each sheet that a link passes: out of the source's groups, and into the target's. */
function legsOf({ source, target }) {
  const [from, to] = siblings(source, target);
  const [out, into] = [[], []];
  for (let item = source; item !== from; item = item.parent)
    out.push([item.parent, item, item.parent.sheet.exit(source)]);
  for (let item = target; item !== to; item = item.parent)
    into.unshift([item.parent, item.parent.sheet.entry(source), item]);
  return [...out, [from.parent, from, to], ...into];
}

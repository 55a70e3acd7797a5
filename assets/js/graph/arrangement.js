// Where everything stands during a stretch of steps. All nodes that exist at any time in the stretch
// are laid out together, so a node keeps its place while others come and go around it.

import { clamp, tail } from "passlens/format";
import { DETAIL, linesOf, shapeCaption, sizeOf, TAG, textWidth, titleOf } from "passlens/graph/labels";
import { assignRows } from "passlens/graph/rows";
import { Sheet } from "passlens/graph/sheet";
import { lives, livesIn } from "passlens/trace";

const LONGEST_EDGE = 18; // rows; a longer one is cut, and drawn as two stubs
const LONGEST_DROP = 50; // rows, with those of open groups
const SHORT_EDGE = 4;
const STUB = { width: 104, height: 18, captionWidth: 0 };
const FOLDED_LINE = "0,000 nodes · 00 → 00 Transposes";

export const groupTitle = (group) => tail(group.name, 44);

export class Arrangement {
  items = new Map(); // by id: nodes, folded groups and stubs
  frames = new Map(); // by id: open groups, outermost first
  links = new Map();

  hiddenBy = [-1]; // for each group, the outermost folded group that hides it, or -1
  #folded = []; // the items of folded groups, by the group's index
  #homes = [0]; // for each group, the one whose frame takes its members

  /**
   * `stretch` is `{ from, to, now, endsOnly? }`; the edges that exist at step `now` are the straightest.
   * `stateOf(group)` is "open", "folded" or "dissolved". With `only`, all other keys are left out.
   */
  constructor(trace, stretch, { stateOf = () => "dissolved", only = null } = {}) {
    Object.assign(this, { trace, stretch, only });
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

  /** The node itself, or the folded group that hides it. */
  itemOf(node) {
    const folded = this.hiddenBy[node.group];
    return folded < 0 ? this.items.get(`n${node.key}`) : this.#folded[folded];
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
      const frame = { id: `g${index}`, group, sheet: new Sheet(), captionWidth: 0 };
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
    const { trace, stretch } = this;
    const itemOf = new Map();
    for (const node of trace.nodes.values()) {
      if (!livesIn(node, stretch) || this.only?.has(node.key) === false) continue;
      const item = this.itemOf(node) ?? this.#newItem(node);
      itemOf.set(node, item);
      if (!item.group) this.#makeRoom(item, node);
    }
    for (const wire of trace.wires) {
      if (!livesIn(wire, stretch)) continue;
      const [source, target] = [itemOf.get(wire.source), itemOf.get(wire.target)];
      if (source && target && source !== target) this.#link(source, target, [wire]);
    }
  }

  #newItem(node) {
    const group = this.trace.groups[this.hiddenBy[node.group]];
    const item = group
      ? { id: `g${group.index}`, group, ...sizeOf(`${groupTitle(group)} ▸`, [FOLDED_LINE]) }
      : { id: `n${node.key}`, key: node.key, width: 0, height: 0 };
    return this.#adopt({ ...item, captionWidth: 0 }, this.#frame(group ? group.parent : node.group));
  }

  #makeRoom(item, node) {
    node.wirings.forEach(({ from, inputs }, index) => {
      if (from > this.stretch.to || node.wirings[index + 1]?.from <= this.stretch.from) return;
      const { width, height } = sizeOf(titleOf(node), linesOf(this.trace, node, inputs));
      item.width = Math.max(item.width, width);
      item.height = Math.max(item.height, height);
    });
    item.captionWidth = Math.max(item.captionWidth, textWidth(shapeCaption(node.outputs[0]), DETAIL));
  }

  #link(source, target, wires) {
    const id = `${source.id}>${target.id}`;
    if (!this.links.has(id)) this.links.set(id, { id, source, target, wires: [], weight: 1 });
    const link = this.links.get(id);
    for (const wire of wires) {
      link.wires.push(wire);
      // Sizes and weights give way to the data, and the edges of other steps to those of this one.
      const isAside = wire.value?.type === "int64" || !wire.source.isFed;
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
      this.#link(link.source, this.#stub("to", link.source, link), link.wires);
      this.#link(this.#stub("from", link.target, link), link.target, link.wires);
    });
  }

  #stub(side, item, link) {
    const id = `${side}-${item.id}`;
    const [row, line] = [item.row, item.line].map((each) => each + (side === "to" ? 1 : -1));
    const stub = this.items.get(id) ?? this.#adopt({ id, side, row, line, wires: [], ...STUB }, item.parent);
    for (const wire of link.wires) stub.wires.push(wire);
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

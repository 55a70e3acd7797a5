// The trace as the page holds it. Every node and wire knows the steps between which it exists,
// so the graph at any step is a filter, and stepping needs no server. viewer/payloads/feed.py writes the entries.

import { traceLineage } from "passlens/lineage";

/** Whether a node or wire exists after any of the steps `from` to `to`. */
export const lives = (thing, from, to = from) => thing.born <= to && thing.died > from;

/** Whether it exists after step `from` or after step `to`. What comes and goes between them does not count. */
export const livesAtEnds = (thing, from, to) => lives(thing, from) || lives(thing, to);

/** Whether a layout of these steps has to hold it. */
export const livesIn = (thing, { from, to, endsOnly }) => (endsOnly ? livesAtEnds : lives)(thing, from, to);

export const inputsAt = (node, step) =>
  (node.wirings.findLast((each) => each.from <= step) ?? node.wirings[0]).inputs;

export const isTranspose = (node) => node.op === "Transpose" && node.kind === "op";

const NO_CHANGES = { matched: [], removed: [], added: [], edited: [], details: {} };

export class Trace {
  groups = [];
  nodes = new Map(); // by id
  versions = new Map(); // by key: a node and its edited successors, oldest first
  values = new Map();
  wires = [];
  steps = []; // steps[0] stands for the model as loaded
  rules = new Map();
  inputNames = new Map(); // by operator

  get last() {
    return this.steps.length - 1;
  }

  add(entry) {
    const { groups = [], values = [], nodes = [], gone = [], rewired = [], ops = {}, about, ...step } = entry;
    const index = this.steps.length;
    for (const [parent, name, kind] of groups)
      this.groups.push({ index: this.groups.length, parent, name, kind });
    for (const [op, names] of Object.entries(ops)) this.inputNames.set(op, names);
    for (const [id, name, type, shape, constant] of values) {
      this.values.set(id, { id, name, type, shape, constant, producer: null });
    }
    for (const id of gone) this.#end(this.nodes.get(id), index);
    for (const row of nodes) this.#begin(row, index);
    for (const [id, , , , , , inputs, , , , owner] of nodes) {
      this.#wire(this.nodes.get(id), inputs, index);
      if (owner) this.#handOver(this.nodes.get(id), this.nodes.get(owner), index);
    }
    for (const [id, inputs] of rewired) this.#wire(this.nodes.get(id), inputs, index);
    const knownRank = (node) => (index ? this.versions.get(node.key)[0].rank : ranks.get(node));
    const ranks = new Map(nodes.map(([id], place) => [this.nodes.get(id), place]));
    for (const node of ranks.keys()) traceLineage(node, knownRank);
    if (about) this.rules.set(step.rule, about);
    const readers = rewired.map(([id]) => this.nodes.get(id).key);
    // Constants have no box, so a step that touches nothing else lights the nodes that read them.
    const onlyConstants = !(step.matched || step.added || step.edited);
    this.steps.push({
      ...NO_CHANGES,
      ...step,
      ...(onlyConstants && { matched: readers }),
      from: Math.max(index - 1, 0),
      index,
      readers,
      onlyConstants,
    });
  }

  /** The node with this key after a step, or else the version of it that is nearest in time. */
  nodeAt(key, step) {
    const versions = this.versions.get(key);
    if (versions?.length === 1) return versions[0];
    return versions && (versions.findLast((node) => node.born <= step) ?? versions[0]);
  }

  /** The version of a node that a view of these two steps draws. */
  nodeIn(key, [from, to]) {
    const versions = this.versions.get(key);
    if (!(versions?.length > 1)) return versions?.[0];
    const [before, after] = [this.nodeAt(key, from), this.nodeAt(key, to)];
    return lives(before, from) && !lives(after, to) ? before : after;
  }

  keyOf(label) {
    let found;
    for (const node of this.nodes.values()) {
      if (node.label === label && (node.key > 0 || node.group === 0)) return node.key;
      if (node.label === label) found ??= node.key;
    }
    return found;
  }

  inputName(node, slot) {
    const names = this.inputNames.get(node.op) ?? [];
    return slot < names.length && names[slot] !== "inputs" ? names[slot] : `#${slot}`;
  }

  /** The nodes that read a value after a step. */
  readers(value, step) {
    const wires = this.wires.filter((wire) => wire.value === value && lives(wire, step));
    return [...new Set(wires.map((wire) => wire.target))];
  }

  /** The groups around a node, outermost first, without the main graph. */
  groupsAround(node) {
    const chain = [];
    for (let index = node.group; index > 0; index = this.groups[index].parent)
      chain.unshift(this.groups[index]);
    return chain;
  }

  #begin([id, key, kind, op, label, group, , outputIds, note, attrs, , module = "", family], born) {
    const outputs = outputIds.map((each) => this.values.get(each) ?? null);
    const node = {
      id,
      key,
      kind,
      op,
      family,
      label,
      group,
      outputs,
      note,
      attrs,
      module,
      born,
      died: Infinity,
      wirings: [],
      wires: [],
      feeds: [],
    };
    for (const value of outputs) if (value) value.producer = node;
    this.nodes.set(id, node);
    if (!this.versions.has(key)) this.versions.set(key, []);
    this.versions.get(key).push(node);
  }

  #end(node, step) {
    node.died = Math.min(node.died, step);
    for (const wire of node.wires) wire.died = Math.min(wire.died, step);
  }

  #wire(node, ids, step) {
    const inputs = ids.map((id) => this.values.get(id) ?? null);
    node.wirings.push({ from: step, inputs });
    const wanted = new Set(inputs);
    for (const wire of node.wires) {
      if (wire.value && wire.died === Infinity && !wanted.delete(wire.value)) wire.died = step;
    }
    for (const value of wanted) if (value?.producer) this.#connect(value.producer, node, value, step);
  }

  #handOver(output, owner, step) {
    if (owner) this.#connect(output, owner, null, step);
  }

  #connect(source, target, value, born) {
    const wire = { source, target, value, born, died: Infinity };
    source.feeds.push(wire);
    target.wires.push(wire);
    this.wires.push(wire);
  }
}

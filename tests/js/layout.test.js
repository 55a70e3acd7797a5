// The layout of seeded random graphs with nested groups, long edges, and steps that replace nodes.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Arrangement } from "passlens/graph/arrangement";
import { linesOf, sizeOf, titleOf } from "passlens/graph/labels";
import { inputsAt, lives, Trace } from "passlens/trace";

import { dice } from "./dice.js";

const SEEDS = Array.from({ length: 25 }, (_, index) => index + 1);
const STEPS = 6;
const GROUPS = 5;
const OPS = ["Add", "Conv", "Transpose", "InstanceNormalization"];
const ROUNDING = 1e-6;

/** @typedef {{ x: number, left: number, right: number, top: number, bottom: number }} Box */
/** @typedef {{ id: string, box: Box, parent?: Thing }} Thing */

/**
 * Node `id` writes value `id`.
 * @param {number} seed
 */
function randomTrace(seed) {
  const roll = dice(seed);
  const count = 20 + roll(60);
  /** @type {Map<number, number[]>} */
  const inputs = new Map();
  /** @type {(id: number, group: number, reads: number[]) => unknown[]} */
  const node = (id, group, reads) => {
    inputs.set(id, reads);
    const [kind, note] = [reads.length ? "op" : "input", "n".repeat(roll(3) * 12)];
    return [id, id, kind, OPS[roll(OPS.length)], `node${id}`, group, reads, [id], note, {}];
  };
  const value = (/** @type {number} */ id) => [id, `v${id}`, "float32", `[${"64, ".repeat(roll(5))}1]`, null];
  const earlier = (/** @type {number} */ id) => id - 1 - roll(roll(6) ? Math.min(id - 1, 4) : id - 1);
  const ids = Array.from({ length: count }, (_, index) => index + 1);
  const trace = new Trace();
  trace.add({
    groups: Array.from({ length: GROUPS }, (_, index) => [
      index ? roll(index) : -1,
      `group${index}`,
      "module",
    ]),
    values: ids.map(value),
    nodes: ids.map((id) =>
      node(
        id,
        roll(10) ? Math.floor(((id - 1) / count) * GROUPS) : roll(GROUPS),
        id === 1 ? [] : Array.from({ length: 1 + roll(2) }, () => earlier(id)),
      ),
    ),
  });
  for (let id = count + 1; id <= count + STEPS; id++) {
    const [old, reads] = [...inputs][1 + roll(inputs.size - 1)];
    inputs.delete(old);
    const rewired = [...inputs].filter(([, each]) => each.includes(old));
    for (const [, each] of rewired) each.forEach((read, slot) => (each[slot] = read === old ? id : read));
    trace.add({
      gone: [old],
      values: [value(id)],
      nodes: [node(id, trace.nodes.get(old).group, reads)],
      rewired,
    });
  }
  return trace;
}

/** @type {Record<string, (group: { index: number }) => string>} */
const FOLDINGS = {
  "without groups": () => "dissolved",
  "with open groups": () => "open",
  "with some groups folded": ({ index }) => ["open", "open", "folded", "dissolved"][index % 4],
};

/** @type {(trace: Trace, stateOf: any, from?: number, to?: number) => Arrangement} */
const arrange = (trace, stateOf, from = 0, to = STEPS) =>
  new Arrangement(trace, { from, to, now: from }, { stateOf });

/** @type {(arrangement: Arrangement) => Thing[]} */
const thingsOf = ({ items, frames }) => [...items.values(), ...frames.values()];

/** @type {(a: Box, b: Box) => boolean} */
const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

/** @type {(outer: Box, inner: Box) => boolean} */
const holds = (outer, inner) =>
  outer.left <= inner.left &&
  inner.right <= outer.right &&
  outer.top <= inner.top &&
  inner.bottom <= outer.bottom;

/** @type {(inner: Thing, outer: Thing) => boolean} */
const isIn = ({ parent }, outer) => parent === outer || (!!parent && isIn(parent, outer));

/** @type {(a: number, b: number) => boolean} */
const near = (a, b) => Math.abs(a - b) < ROUNDING;

for (const [folding, stateOf] of Object.entries(FOLDINGS)) {
  test(`nothing overlaps, and all stays inside its frame, ${folding}`, () => {
    for (const seed of SEEDS) {
      const things = thingsOf(arrange(randomTrace(seed), stateOf));
      assert.ok(things.length > 2);
      for (const { id, box, parent } of things) {
        assert.ok(box.left < box.right && box.top < box.bottom, `seed ${seed}: ${id} has no size`);
        assert.ok(!parent || holds(parent.box, box), `seed ${seed}: ${id} sticks out`);
        const hit = things.find(
          (other) => other.id !== id && other.parent === parent && overlap(other.box, box),
        );
        assert.equal(hit?.id, undefined, `seed ${seed}: ${id} overlaps ${hit?.id}`);
      }
    }
  });

  test(`edges point down, ${folding}`, () => {
    for (const seed of SEEDS) {
      for (const { id, source, target } of arrange(randomTrace(seed), stateOf).links.values())
        assert.ok(source.box.bottom < target.box.top, `seed ${seed}: ${id}`);
    }
  });

  test(`no edge passes through a box or another's frame, ${folding}`, () => {
    for (const seed of SEEDS) {
      const arrangement = arrange(randomTrace(seed), stateOf);
      for (const link of arrangement.links.values()) {
        /** @type {number[][]} */
        const route = arrangement.routeOf(link, () => true);
        route.slice(1).forEach(([x, bottom], index) => {
          const [before, top] = route[index];
          const swept = { x, left: Math.min(x, before), right: Math.max(x, before), top, bottom };
          const hit = thingsOf(arrangement).find(
            (thing) => overlap(thing.box, swept) && !isIn(link.source, thing) && !isIn(link.target, thing),
          );
          assert.equal(hit?.id, undefined, `seed ${seed}: ${link.id}`);
        });
      }
    }
  });

  test(`the same steps get the same places, whatever was laid out before, ${folding}`, () => {
    /** @param {Trace} trace */
    const places = (trace) => thingsOf(arrange(trace, stateOf)).map(({ id, box }) => [id, box]);
    for (const seed of SEEDS) {
      const used = randomTrace(seed);
      arrange(used, () => "open", 2, 3);
      assert.deepEqual(places(used), places(randomTrace(seed)), `seed ${seed}`);
    }
  });
}

test("one layout has room for every node at every step, so stepping moves nothing", () => {
  for (const seed of SEEDS) {
    const trace = randomTrace(seed);
    const arrangement = arrange(trace, () => "open");
    for (let step = 0; step <= STEPS; step++) {
      for (const node of [...trace.nodes.values()].filter((each) => lives(each, step))) {
        const { box } = arrangement.itemOf(node);
        const { width, height } = sizeOf(titleOf(node), linesOf(trace, node, inputsAt(node, step)));
        assert.ok(box.width >= width && box.height >= height, `seed ${seed}: ${node.label} at step ${step}`);
      }
    }
  }
});

test("a new layout keeps its anchor in place, and moves as a whole to do so", () => {
  for (const seed of SEEDS) {
    const trace = randomTrace(seed);
    const anchor = arrange(trace, () => "dissolved", 0, 0).find("n1");
    const next = arrange(trace, () => "open", STEPS);
    const before = thingsOf(next).map(({ box }) => box);
    const [right, down] = [anchor.box.x - next.find("n1").box.x, anchor.box.top - next.find("n1").box.top];
    next.alignWith(anchor);
    thingsOf(next).forEach(({ id, box }, index) =>
      assert.ok(
        near(box.x, before[index].x + right) && near(box.top, before[index].top + down),
        `seed ${seed}: ${id}`,
      ),
    );
  }
});

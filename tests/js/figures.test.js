// How well the usual blocks of networks read: the length of their edges, their width, and their crossings.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Arrangement } from "passlens/graph/arrangement";
import { Trace } from "passlens/trace";

import { dice } from "./dice.js";

const PITCH = 150; // from one branch to the next, with room for a caption

/** Node `id` writes value `id`. */
class Network {
  /** @type {{ reads: number[], group: number }[]} */
  nodes = [];
  group = 0;

  /** @param {number[]} reads */
  add(...reads) {
    return this.nodes.push({ reads, group: this.group });
  }

  /** @type {(from: number, length: number) => number} */
  chain(from, length) {
    return length ? this.chain(this.add(from), length - 1) : from;
  }

  draw() {
    const trace = new Trace();
    trace.add({
      groups: Array.from({ length: this.group + 1 }, (_, index) => [index ? 0 : -1, `g${index}`, "module"]),
      values: this.nodes.map((_, index) => [index + 1, "", "float32", "[1, 64, 56, 56]", null]),
      nodes: this.nodes.map(({ reads, group }, index) => {
        const id = index + 1;
        return [id, id, reads.length ? "op" : "input", "MatMul", `n${id}`, group, reads, [id], "", {}];
      }),
    });
    const stateOf = /** @type {any} */ (() => "open");
    const arrangement = new Arrangement(trace, { from: 0, to: 0, now: 0 }, { stateOf });
    const xs = [...arrangement.items.values()].map(({ box }) => box.x);
    const links = [...arrangement.links.values()];
    return {
      links,
      boxOf: (/** @type {number} */ id) => arrangement.find(`n${id}`).box,
      width: Math.max(...xs) - Math.min(...xs),
      sideways: Math.max(...links.map(({ source, target }) => Math.abs(source.box.x - target.box.x))),
      crossings: crossings(links.map((link) => arrangement.routeOf(link, () => true))),
    };
  }
}

/** @param {number[][][]} routes */
function crossings(routes) {
  const pieces = routes.flatMap((route) => route.slice(1).map((end, index) => [route[index], end]));
  /** @type {(piece: number[][], point: number[]) => number} */
  const side = ([a, b], [x, y]) => Math.sign((b[0] - a[0]) * (y - a[1]) - (b[1] - a[1]) * (x - a[0]));
  /** @type {(a: number[][], b: number[][]) => boolean} */
  const parts = (a, b) => side(a, b[0]) * side(a, b[1]) < 0;
  return pieces.flatMap((a) => pieces.filter((b) => parts(a, b) && parts(b, a))).length / 2;
}

/**
 * @param {Network} net
 * @param {number} x
 * @param {number} [mask]
 */
function transformerLayer(net, x, mask) {
  const norm = net.add(x);
  const branches = [5, 5, 4].map((length) => net.chain(norm, length));
  const [query, key, value] = branches;
  const scores = net.add(net.add(query, key), ...(mask ? [mask] : []));
  const attended = net.add(x, net.chain(net.add(scores, value), 4));
  return { end: net.add(attended, net.chain(attended, 6)), branches };
}

for (const isGrouped of [false, true]) {
  test(`attention's branches stay side by side, and layers in line${isGrouped ? ", in groups" : ""}`, () => {
    const net = new Network();
    let x = net.add();
    const layers = Array.from({ length: 6 }, () => {
      net.group += Number(isGrouped);
      const layer = transformerLayer(net, x);
      x = layer.end;
      return layer;
    });
    const { boxOf, width, sideways, crossings } = net.draw();
    assert.equal(crossings, 0);
    assert.ok(width <= 2 * PITCH, `${width} wide`);
    assert.ok(sideways <= 1.5 * PITCH, `an edge goes ${sideways} sideways`);
    for (const { end, branches } of layers) {
      assert.equal(boxOf(end).x, boxOf(x).x);
      assert.equal(boxOf(branches[0]).top, boxOf(branches[1]).top);
    }
  });
}

test("an Inception block forks and joins among its branches, which hold together", () => {
  const net = new Network();
  const joins = [net.add()];
  for (let block = 0; block < 5; block++)
    joins.push(net.add(...[2, 4, 6, 3].map((length) => net.chain(joins[block], length))));
  const { links, width, sideways, crossings } = net.draw();
  assert.equal(crossings, 0);
  assert.ok(width <= 3 * PITCH, `${width} wide`);
  assert.ok(sideways <= 2 * PITCH, `an edge goes ${sideways} sideways`);
  for (const { id, source, target } of links.filter((link) => !joins.includes(link.source.key))) {
    assert.equal(target.row - source.row, 1, id);
    if (!joins.includes(target.key)) assert.equal(target.box.x, source.box.x, id);
  }
});

test("a detector's heads stand close, and cross no more than they must", () => {
  const net = new Network();
  let x = net.add();
  const levels = [0, 1, 2].map(() => (x = net.chain(x, 3)));
  const heads = levels.map((level) => net.add(net.add(net.chain(level, 3), net.chain(level, 3))));
  net.chain(net.add(...heads), 2);
  const { width, crossings } = net.draw();
  assert.equal(crossings, 0);
  assert.ok(width <= 5 * PITCH, `${width} wide`);
});

test("branches nested in any way do not cross", () => {
  for (let seed = 1; seed <= 25; seed++) {
    const [net, roll] = [new Network(), dice(seed)];
    /** @type {(from: number, depth: number) => number} */
    const block = (from, depth) => {
      const start = net.chain(from, 1 + roll(2));
      if (!depth) return start;
      return net.add(...Array.from({ length: 2 + roll(2) }, () => block(start, roll(depth))));
    };
    block(block(net.add(), 3), 3);
    assert.equal(net.draw().crossings, 0, `seed ${seed}`);
  }
});

test("a branch beside an open group holds together, and ends just above its reader", () => {
  const net = new Network();
  const x = net.add();
  const side = net.chain(x, 3);
  net.group = 1;
  const grouped = net.chain(x, 12);
  net.group = 2;
  const end = net.add(side, grouped);
  net.nodes[end - 1].group = 0;
  const { boxOf } = net.draw();
  const way = [side - 2, side - 1, side, end].map(boxOf);
  way.slice(1).forEach((box, index) => assert.ok(box.top - way[index].bottom < 100, `edge ${index}`));
});

test("a mask that passes many open groups is cut into stubs, and residual edges are not", () => {
  const net = new Network();
  const mask = net.add();
  for (let x = net.add(); net.group < 6; x = transformerLayer(net, x, mask).end) net.group++;
  const stubs = net.draw().links.filter(({ source }) => source.side === "from");
  assert.deepEqual(
    stubs.map(({ wires }) => wires[0].source.key),
    Array(5).fill(mask),
  );
});

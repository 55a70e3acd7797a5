import assert from "node:assert/strict";
import { test } from "node:test";

import { solve } from "passlens/graph/simplex";

import { dice } from "./dice.js";

const COUNT = 5;
const PLACES = 2 * COUNT - 1;

test("no solution is cheaper than that of the simplex", () => {
  for (let seed = 1; seed <= 25; seed++) {
    const roll = dice(seed);
    const constraints = Array.from({ length: 7 }, () => {
      const to = 1 + roll(COUNT - 1);
      return { from: roll(to), to, least: roll(4) - 1, weight: roll(5) };
    });
    const costOf = (/** @type {ArrayLike<number>} */ places) =>
      constraints.reduce((sum, { from, to, least, weight }) => {
        const length = places[to] - places[from];
        return length < least ? Infinity : sum + weight * length;
      }, 0);
    let cheapest = Infinity;
    const places = new Int32Array(COUNT);
    for (let code = 0; code < PLACES ** COUNT; code++) {
      for (let index = 0, rest = code; index < COUNT; index++, rest /= PLACES) places[index] = rest % PLACES;
      cheapest = Math.min(cheapest, costOf(places));
    }
    assert.equal(costOf(solve(COUNT, constraints)), cheapest, `seed ${seed}`);
  }
});

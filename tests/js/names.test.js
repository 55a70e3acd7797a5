import assert from "node:assert/strict";
import { test } from "node:test";

import { namer, shortName } from "passlens/names";

/** @param {string[]} labels */
const namesOf = (labels) => labels.map(namer(labels));

test("a name is the last two parts of a path", () => {
  assert.deepEqual(namesOf(["/net/blocks.0/query/MatMul", "/net/blocks.0/key/MatMul", "/Relu", "/"]), [
    "query/MatMul",
    "key/MatMul",
    "Relu",
    "/",
  ]);
});

test("names that would be alike get the parts that differ", () => {
  const labels = ["0/blocks.1", "1/blocks.0", "1/blocks.1"].map((at) => `/net/layers.${at}/attention/self/Add`);
  assert.deepEqual(namesOf(labels), [
    "layers.0/blocks.1/…/self/Add",
    "layers.1/blocks.0/…/self/Add",
    "layers.1/blocks.1/…/self/Add",
  ]);
});

test("a long name keeps a middle that tells it apart", () => {
  const labels = ["17", "18"].map((number) => `${"front_".repeat(8)}${number}${"_back".repeat(8)}`);
  assert.equal(shortName(labels[0]), shortName(labels[1]));
  const names = namesOf(labels);
  assert.ok(names[0].includes("17") && names[1].includes("18"));
  assert.ok(names.every((name) => name.length < 50));
});

// Several steps as one change: the difference between the graphs at the two ends.

import { lives } from "passlens/trace";

/**
 * What a step or a range does, by the keys of nodes. It leads from the graph after step `from` to that after `index`.
 * @typedef {object} Change
 * @property {number} from
 * @property {number} index
 * @property {number[]} removed
 * @property {number[]} added
 * @property {number[]} edited
 * @property {number[]} matched
 * @property {number[]} readers
 * @property {boolean} onlyConstants
 */

/** @typedef {Change & { pass: string, rule: string, summary: string }} Step */

/**
 * Steps `from + 1` to `index`. A node that they both make and remove is no part of it.
 * @param {import("passlens/trace").Trace} trace
 * @param {number} from
 * @param {number} index
 * @returns {Change}
 */
export function rangeOf(trace, from, index) {
  /** @type {Step[]} */
  const steps = trace.steps.slice(from + 1, index + 1);
  /** @type {(key: number, step: number) => boolean} */
  const exists = (key, step) => {
    const node = trace.nodeAt(key, step);
    return node !== undefined && lives(node, step);
  };
  /** @type {(keysOf: (step: Step) => number[], test: (before: boolean, after: boolean) => boolean) => number[]} */
  const keys = (keysOf, test) => {
    /** @type {Set<number>} */
    const all = new Set();
    for (const step of steps) for (const key of keysOf(step)) all.add(key);
    return [...all].filter((key) => test(exists(key, from), exists(key, index)));
  };
  const onlyConstants = steps.every((step) => step.onlyConstants);
  return {
    from,
    index,
    onlyConstants,
    removed: keys(
      (step) => step.removed,
      (before, after) => before && !after,
    ),
    added: keys(
      (step) => step.added,
      (before, after) => !before && after,
    ),
    edited: keys(
      (step) => step.edited,
      (before, after) => before && after,
    ),
    // The readers of changed constants are most of a model, and would drown the rest.
    matched: keys(
      (step) => (step.onlyConstants === onlyConstants ? step.matched : []),
      (before, after) => before || after,
    ),
    readers: keys(
      (step) => step.readers,
      (_, after) => after,
    ),
  };
}

// The model as its target runs it, after any step. viewer/payloads/deployments.py writes the data.

import { page } from "passlens/page";

/**
 * @typedef {"cpu" | "fails" | "piece" | "cancelled" | "before" | "after" | "added"} Layer
 * @typedef {[step: number, mark: string | number | null, ids: number[]]} Change
 * @typedef {Record<Layer, Change[]>} Marks
 * @typedef {Map<number, [number, string | number | null][]>} Histories By the node's id.
 */

/** @type {WeakMap<Change[], Histories>} */
const read = new WeakMap();

/** @param {Change[]} changes */
function historiesOf(changes) {
  let histories = read.get(changes);
  if (histories) return histories;
  read.set(changes, (histories = new Map()));
  for (const [step, mark, ids] of changes) {
    for (const id of ids) {
      if (!histories.has(id)) histories.set(id, []);
      histories.get(id)?.push([step, mark]);
    }
  }
  return histories;
}

/**
 * What the target's own compiler said of the model after this step, if it has built that.
 * @param {number} step
 * @returns {{ totals: number[], marks: Marks } | undefined}
 */
export const measuredAt = (step) => page.target?.measured[step];

/** @param {number[]} steps */
export const sourceOf = (...steps) =>
  steps.every(measuredAt) ? `Measured for ${page.target.measuredFor}` : `Forecast for ${page.target?.subject}`;

/**
 * Nodes, Transposes and bytes moved; with a target, also the nodes on the CPU and the pieces.
 * @param {number} step
 * @returns {number[]}
 */
export const totalsAt = (step) => measuredAt(step)?.totals ?? page.totals[step];

export const isLiteRT = () => page.target?.format === "tflite";

/** Where the nodes run that the target does not take: in a sentence, at its start, and on a node. */
export const fallback = () =>
  isLiteRT()
    ? { place: "outside XNNPACK", title: "Outside XNNPACK", tag: "outside" }
    : { place: "on the CPU", title: "On the CPU", tag: "CPU" };

/** Whether nodes on the CPU and pieces are worth a figure. A runtime on the CPU rarely refuses a node. */
export const countsCpu = () => Boolean(page.target) && (page.target.isNpu || isLiteRT() || page.totals[0][3] > 0);

/**
 * @param {Layer} layer
 * @param {{ id: number }} node
 * @param {number} step
 */
export function markAt(layer, node, step) {
  /** @type {Marks | undefined} */
  const marks = (measuredAt(step) ?? page.target)?.marks;
  const history = marks && historiesOf(marks[layer]).get(node.id);
  return history?.findLast(([from]) => from <= step)?.[1] ?? undefined;
}

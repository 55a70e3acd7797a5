// A run is our own, or it is foreign: its steps replay the differences between two files, so nothing is known of
// what they do to the outputs. Tabs, controls and actions say which kind they are for where they are registered.

import { page } from "passlens/page";

export const OWN = {
  isRated: true, // whether a change in the figures counts as a gain or a loss
  firstRow: "As loaded",
  firstModel: "The model as loaded",
  allSteps: "The whole run",
  noSteps: "The passes found nothing to change.",
  nodeCount: "With Constant nodes, which are drawn inside their readers",
};

/** @typedef {typeof OWN} RunKind */

/** @type {RunKind} */
export const FOREIGN = {
  isRated: false,
  firstRow: "The first model",
  firstModel: "The first model",
  allSteps: "The whole comparison",
  noSteps: "The two models are the same.",
  nodeCount: "Without Constant nodes",
};

export const runKind = () => (page.isForeign ? FOREIGN : OWN);

/**
 * The function, made to do nothing while another kind of run is shown.
 * @template {unknown[]} A
 * @template R
 * @param {RunKind} kind
 * @param {(...values: A) => R} action
 * @returns {(...values: A) => R | null}
 */
export const onlyFor =
  (kind, action) =>
  (...values) =>
    runKind() === kind ? action(...values) : null;

/**
 * Hides a control for other kinds of run, and for those of which `when` is false.
 * @param {RunKind} kind
 * @param {HTMLElement} control
 * @param {() => unknown} when
 */
export function showFor(kind, control, when = () => true) {
  page.on("run", () => (control.hidden = runKind() !== kind || !when()));
}

// What steps do to the totals, as badges and in words.

import { button, h, prose } from "passlens/dom";
import { bytes, count, signed } from "passlens/format";
import { page } from "passlens/page";
import { fallback } from "passlens/target/deployment";

/** @typedef {{ from: number, index: number }} Ends */

/**
 * The change in nodes, Transposes and bytes moved, and with a target in the nodes on its CPU.
 * @param {Ends} ends
 */
export const differences = ({ from, index }) =>
  page.totals[index].map(
    /** @type {(figure: number, column: number) => number} */
    (figure, column) => figure - page.totals[from][column],
  );

/** @param {Ends} ends */
export function effectBadges(ends) {
  const [nodes, transposes, moved, onCpu = 0] = differences(ends);
  /** @type {(change: number, text: string) => unknown} */
  const effect = (change, text) => change !== 0 && h(`span.badge.${change < 0 ? "good" : "warn"}`, text);
  /** @type {(change: number, noun: string) => unknown} */
  const counted = (change, noun) => effect(change, `${signed(change)} ${noun}${Math.abs(change) === 1 ? "" : "s"}`);
  const size = `${moved < 0 ? "−" : "+"}${bytes(Math.abs(moved))} moved`;
  const cpu = effect(onCpu, `${signed(onCpu)} ${fallback().place}`);
  return [cpu, counted(transposes, "Transpose"), effect(moved, size), counted(nodes, "node")];
}

/** @param {Ends[]} steps */
export function transposeChange(steps) {
  const change = steps.reduce((sum, step) => sum + differences(step)[1], 0);
  const onCpu = steps.reduce((sum, step) => sum + (differences(step)[3] ?? 0), 0);
  const { place, tag } = fallback();
  if (onCpu) return h("span.gain.on-cpu", { title: `${signed(onCpu)} ${place}` }, `${signed(onCpu)} ${tag}`);
  return change !== 0 && h("span.gain", { title: `${signed(change)} Transposes` }, `${signed(change)} T`);
}

/**
 * The rest of a sentence whose subject is one thing, such as a pass.
 * @param {Ends} ends
 */
export function outcome({ from, index }) {
  const [before, after] = [page.totals[from], page.totals[index]];
  /** @type {(noun: string, column: number) => string | false} */
  const part = (noun, column) =>
    before[column] !== after[column] && `${noun} from ${count(before[column])} to ${count(after[column])}`;
  const onTarget = [part(`the nodes ${fallback().place}`, 3), part("the pieces", 4)];
  const parts = [...onTarget, part("the Transposes", 1), part("the nodes", 0)].filter(Boolean).slice(0, 2);
  return parts.length ? `takes ${parts.join(", and ")}` : "leaves as many nodes and Transposes as before";
}

/**
 * A row that leads to one step.
 * @param {import("passlens/range").Step} step
 * @param {unknown} [below] What stands under its sentence.
 */
export const stepButton = (step, below) =>
  button(
    [h("span.count", count(step.index)), h("span.stack", h("span.sentence", prose(step.summary)), below)],
    () => page.goTo(step.index),
    { kind: "list-row step-row" },
  );

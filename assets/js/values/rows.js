// The tensors of a run, as viewer/panels/values.py sends them, and how their numbers read.

import { h } from "passlens/dom";
import { count } from "passlens/format";

/**
 * @typedef {object} Row
 * @property {string} name
 * @property {"input" | "weight" | "activation"} kind
 * @property {number | null} value Its id; null inside a function.
 * @property {number | null} key Of the node that computes it, or that reads a weight first.
 * @property {string} type
 * @property {number[]} shape
 * @property {number | null} min
 * @property {number | null} max
 * @property {number} peak
 * @property {number} nan A share, as are the next two.
 * @property {number} inf
 * @property {number} zeros
 * @property {"" | "overflow" | "mask" | "underflow"} mark
 * @property {{ first: number, width: number, counts: number[] } | null} histogram
 * @property {[number, number][]} octaves
 * @property {boolean} image
 *
 * @typedef {object} Values
 * @property {number} step
 * @property {number} samples
 * @property {string} heading
 * @property {[string, string, number | null][]} findings A tone, a sentence and the place of a row.
 * @property {string[]} notes
 * @property {Row[]} rows
 */

export const LARGEST_FLOAT16 = 65504;

/** @param {number | null} number */
export function magnitude(number) {
  if (number === null) return "–";
  const size = Math.abs(number);
  const isPlain = size === 0 || (size >= 1e-3 && size < 1e6);
  const text = size >= 100 ? count(Math.round(size)) : `${+size.toPrecision(3)}`;
  return (number < 0 ? "−" : "") + (isPlain ? text : size.toExponential(1).replace(/\.0(?=e)|\+/g, ""));
}

/** @param {number} share */
export const percent = (share) => (share < 1e-4 ? "under 0.01%" : `${+(100 * share).toPrecision(3)}%`);

/**
 * Whether its size says something of the arithmetic: no index, no mask and nothing stored.
 * @param {Row} row
 */
export const isQuantity = (row) => row.type.includes("float") && row.mark !== "mask" && row.kind !== "weight";

const MARKS = {
  overflow: ["bad", "overflows float16", "Above 65,504, so it becomes infinite in float16"],
  mask: ["", "mask", "Its fill value is beyond float16, and must be clamped"],
  underflow: ["warn", "underflows float16", "Every element becomes zero in float16"],
};

/** @param {Row} row */
export function marksOf({ mark, nan, inf }) {
  const marks = [
    ...(mark ? [MARKS[mark]] : []),
    ...(nan ? [["warn", `${percent(nan)} NaN`]] : []),
    ...(inf ? [["warn", `${percent(inf)} infinite`]] : []),
  ];
  return marks.map(([tone, text, title]) => h("span", { className: `chip ${tone}`, title }, text));
}

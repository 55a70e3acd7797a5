// The SQNR of each pair of tensors along the model. A click on a point leads to its node.

import { h } from "passlens/dom";
import { tail } from "passlens/format";
import { page } from "passlens/page";
import { CONFIG, layout } from "passlens/ui/tensor-plot";

/**
 * @typedef {object} Row A pair of tensors. See viewer/panels/numbers.py.
 * @property {string} a
 * @property {string} b
 * @property {string} layer
 * @property {string} op
 * @property {number} sqnr
 * @property {number} before The lowest SQNR of the pairs that it is computed from.
 * @property {number} sqnr_alone With its nodes given the first model's tensors.
 * @property {number | null} [top1]
 * @property {string} figures
 * @property {number | null} key Of the node that stands for it.
 * @property {number[]} keys Of all nodes since the pairs before.
 */

export const MOST_DECIBELS = 200;

/** @type {any} */
export const chart = h("div#numbers-chart");

/** @param {number} sqnr */
export const decibels = (sqnr) =>
  sqnr >= MOST_DECIBELS ? "exact" : sqnr <= -MOST_DECIBELS ? "lost" : `${sqnr.toFixed(1)} dB`;

/** @param {string} text Plotly reads tags. */
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

/**
 * @param {Row[]} rows
 * @param {number[]} losers Places in `rows`, the worst first.
 * @param {(row: Row) => void} onPick
 */
export async function drawChart(rows, losers, onPick) {
  const Plotly = /** @type {any} */ (await page.plotly());
  // What is lost, exact or among the few best is drawn at the edge, or it would flatten all else.
  const usual = rows
    .map((row) => row.sqnr)
    .filter((sqnr) => Math.abs(sqnr) < MOST_DECIBELS)
    .sort((a, b) => a - b);
  const [low, high] = usual.length ? [usual[0], usual[Math.floor(0.98 * usual.length)]] : [0, 100];
  const margin = Math.max((high - low) / 10, 3);
  /** @param {number[]} places */
  const points = (places) => ({
    x: places,
    y: places.map((place) => Math.min(Math.max(rows[place].sqnr, low - margin), high + margin)),
    hovertext: places.map((place) => {
      const { op, layer, a, before, sqnr, sqnr_alone: alone } = rows[place];
      return `<b>${asText(op)}</b> ${asText(tail(layer || a, 32))}<br>${decibels(before)} → ${decibels(sqnr)}, alone ${decibels(alone)}`;
    }),
    hoverinfo: "text",
  });
  const colour = page.colour("accent");
  const all = { mode: "lines+markers", line: { color: colour, width: 0.8 }, marker: { size: rows.length > 60 ? 2 : 6 } };
  const worst = {
    mode: "markers",
    marker: { color: page.colour("bad"), size: 8, line: { color: page.colour("surface"), width: 1 } },
  };
  const hoverlabel = { bgcolor: page.colour("raised"), font: { color: page.colour("ink"), size: 11 } };
  await Plotly.react(
    chart,
    [
      { ...points([...rows.keys()]), ...all },
      { ...points(losers), ...worst },
    ],
    { ...layout("tensors, from input to output", "SQNR (dB)", "d"), showlegend: false, hoverlabel },
    CONFIG,
  );
  chart.removeAllListeners("plotly_click");
  chart.on("plotly_click", (/** @type {any} */ event) => {
    onPick(rows[event.points[0].x]);
    requestAnimationFrame(() => chart.scrollIntoView({ block: "nearest" })); // the node's details take room
  });
}

/** @param {number} place Of the selected node's pair, or -1. */
export async function markPlace(place) {
  const line = { color: page.colour("muted"), width: 1, dash: "dot" };
  const shapes = place < 0 ? [] : [{ type: "line", x0: place, x1: place, yref: "paper", y0: 0, y1: 1, line }];
  if (chart.isConnected && chart.layout) await /** @type {any} */ (await page.plotly()).relayout(chart, { shapes });
}

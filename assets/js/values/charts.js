// The largest magnitude along the model, and the histogram of one tensor.

import { h, reporting } from "passlens/dom";
import { page } from "passlens/page";
import { CONFIG, layout } from "passlens/ui/tensor-plot";
import { isQuantity, LARGEST_FLOAT16, magnitude } from "passlens/values/rows";

/** @typedef {import("passlens/values/rows").Row} Row */

/** @type {Map<string, HTMLElement>} The chart of each id, which listens to the window until it is purged. */
const drawn = new Map();

/**
 * @param {string} id
 * @param {object[]} traces
 * @param {object} frame
 * @param {(place: number) => void} [onPick]
 */
function chart(id, traces, frame, onPick) {
  const element = h(`div#${id}.tensor-plot`);
  reporting(async () => {
    const Plotly = /** @type {any} */ (await page.plotly());
    if (!element.isConnected) return;
    if (drawn.has(id)) Plotly.purge(drawn.get(id));
    drawn.set(id, element);
    await Plotly.react(element, traces, { ...frame, showlegend: false }, CONFIG);
    if (onPick) element.on("plotly_click", (/** @type {any} */ { points }) => onPick(points[0].x));
  })();
  return element;
}

/**
 * A dashed line across the chart, with a word beside it.
 * @param {"x" | "y"} axis
 * @param {number} at
 * @param {string} text
 */
function limit(axis, at, text) {
  const other = axis === "x" ? "y" : "x";
  const colour = page.colour("muted");
  return {
    type: "line",
    [`${other}ref`]: "paper",
    [`${other}0`]: 0,
    [`${other}1`]: 1,
    [`${axis}0`]: at,
    [`${axis}1`]: at,
    line: { color: colour, width: 1, dash: "dash" },
    label: {
      text,
      textangle: 0,
      font: { size: 10, color: colour },
      padding: 3,
      textposition: axis === "x" ? "end" : "start",
      xanchor: axis === "x" && at > 0 ? "right" : "left",
      yanchor: axis === "x" ? "top" : "bottom",
    },
  };
}

const LOGARITHMIC = { type: "log", exponentformat: "e", minorloglabels: "none" };

/**
 * Plotly reads tags and entities in a text.
 * @param {string} text
 */
const inert = (text) => text.replace(/[&<>]/g, (mark) => `&#${mark.charCodeAt(0)};`);

/**
 * @param {Row[]} rows
 * @param {(row: Row) => void} onPick
 */
export function alongTheModel(rows, onPick) {
  const shown = rows.filter((row) => isQuantity(row) && row.peak > 0);
  if (shown.length < 2) return null;
  const frame = layout("tensors, in the order of computation", "", "d");
  const peaks = shown.map((row) => row.peak);
  const decades = peaks.map(Math.log10);
  const top = decades.reduce((a, b) => Math.max(a, b), Math.log10(LARGEST_FLOAT16));
  const bottom = decades.reduce((a, b) => Math.min(a, b), 0);
  const points = {
    y: peaks,
    text: shown.map((row) => `${inert(row.name.slice(-44))}<br>${magnitude(row.peak)}`),
    mode: "markers",
    hoverinfo: "text",
    marker: {
      size: shown.length > 60 ? 4 : 7,
      color: shown.map((row) => page.colour(row.mark === "overflow" ? "bad" : "info")),
    },
  };
  const yaxis = { ...frame.yaxis, ...LOGARITHMIC, range: [bottom - 0.4, top + 0.12 * (top - bottom) + 0.3] };
  const shapes = [limit("y", LARGEST_FLOAT16, "float16 ends")];
  const whole = { ...frame, xaxis: { ...frame.xaxis, zeroline: false }, yaxis, shapes, hovermode: "closest" };
  return chart("values-chart", [points], whole, (place) => onPick(shown[place]));
}

/**
 * Counts are on a logarithmic scale, since a single outlier decides a tensor's range.
 * @param {Row} row
 * @param {boolean} byMagnitude One bar for each power of two, and none for the zeros.
 */
export function histogram({ histogram: bins, octaves, type }, byMagnitude) {
  if (!bins) return null;
  const isFloat = type.includes("float");
  const isWhole = !isFloat && bins.width === 1;
  const bars = byMagnitude
    ? octaves.map(([power, number]) => ({ from: 2 ** power, to: 2 ** (power + 1), number }))
    : bins.counts.map((number, k) => ({
        from: (bins.first + k) * bins.width,
        to: (bins.first + k + 1) * bins.width,
        number,
      }));
  const filled = bars.filter((bar) => bar.number);
  const place = byMagnitude ? Math.log10 : (/** @type {number} */ at) => at - (isWhole ? 0.5 : 0);
  const isBeyond = (/** @type {(typeof bars)[0]} */ bar) => isFloat && Math.max(bar.from, -bar.to) > LARGEST_FLOAT16;
  const trace = {
    type: "bar",
    x: filled.map(({ from, to }) => place(from) / 2 + place(to) / 2),
    y: filled.map((bar) => bar.number),
    width: filled.map(({ from, to }) => place(to) - place(from)),
    hovertext: filled.map(({ from, to, number }) => {
      const span = isWhole && !byMagnitude ? magnitude(from) : `${magnitude(from)} to ${magnitude(to)}`;
      return `${span}: ${magnitude(number)}`;
    }),
    hoverinfo: "text",
    marker: { color: filled.map((bar) => page.colour(isBeyond(bar) ? "bad" : "info")), line: { width: 0 } },
  };
  const frame = layout("", "");
  const most = Math.log10(Math.max(1, ...trace.y));
  const yaxis = { ...frame.yaxis, ...LOGARITHMIC, exponentformat: "SI", range: [-0.3, 1.25 * most + 0.4], dtick: most > 4 ? 2 : 1 };
  const xaxis = { ...frame.xaxis, exponentformat: "e", zeroline: false, ...(byMagnitude && { tickprefix: "1e", tickformat: "d" }) };
  // Below 2 ** -14, float16 keeps ever fewer digits.
  const limits = [limit("x", Math.log10(2 ** -14), "← subnormal"), limit("x", Math.log10(LARGEST_FLOAT16), "float16 ends")];
  return chart("values-histogram", [trace], { ...frame, xaxis, yaxis, shapes: byMagnitude && isFloat ? limits : [] });
}

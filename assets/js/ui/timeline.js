// Transposes, bytes moved and nodes over the steps. Click to go to a step, or drag over a range.

import { byId, fill, h, reporting } from "passlens/dom";
import { bytes, count, plural } from "passlens/format";
import { page } from "passlens/page";
import { countsCpu, fallback, measuredAt, totalsAt } from "passlens/target/deployment";
import { originOf } from "passlens/target/measurement";
import { PassStrip } from "passlens/ui/pass-strip";
import { passStretches } from "passlens/ui/step-query";
import { nearestStep, stepPlaces } from "passlens/ui/time-scale";

const LEAST_DRAG = 4; // px

let places = [0]; // of each step, from 0 to 1

// The three differ by orders of magnitude, so each is drawn as a share of its own peak.
const SERIES = [
  { name: "Transposes", column: 1, format: count, token: "transpose", dash: "solid" },
  { name: "Moved", column: 2, format: bytes, token: "warn", dash: "dot" },
  { name: "Nodes", column: 0, format: count, token: "muted", dash: "dash" },
];
const refused = () => ({ name: fallback().title, column: 3, format: count, token: "on-cpu", dash: "dash" });

const series = () => (page.totals[0][3] || page.totals.at(-1)[3] ? [...SERIES.slice(0, 2), refused()] : SERIES);

export function mountTimeline() {
  const plot = h("div#plot");
  const cursor = h("div.cursor");
  const band = h("div#range-band");
  const strip = new PassStrip();
  const slider = h("input#slider", {
    type: "range",
    min: 0,
    max: 1,
    step: "any",
    "aria-label": "Step",
    oninput: () => page.goTo(nearestStep(places, slider.valueAsNumber)),
    onchange: () => (slider.value = places[page.step]),
  });
  const legend = h("div.series");
  const area = h("div.plot-area", plot, band, cursor);
  fill(byId("timeline"), legend, h("div.track", strip.element, area, slider));

  const stepAt = ({ clientX }) => {
    const { left, width } = area.getBoundingClientRect();
    return nearestStep(places, (clientX - left) / width);
  };
  area.onpointerdown = (start) => {
    if (start.button) return;
    const anchor = stepAt(start);
    page.goTo(anchor);
    const drag = (event) => {
      const step = Math.abs(event.clientX - start.clientX) < LEAST_DRAG ? anchor : stepAt(event);
      page.goTo(Math.max(anchor, step), { from: Math.min(anchor, step) });
    };
    const dragging = new AbortController();
    addEventListener("pointermove", drag, { signal: dragging.signal });
    for (const end of ["pointerup", "pointercancel"])
      addEventListener(end, () => dragging.abort(), { signal: dragging.signal });
  };

  page.on("run steps", () => {
    const stretches = passStretches();
    places = stepPlaces(stretches, page.totals);
    strip.draw(stretches, places);
  });
  page.on("run step steps measured", () => {
    const [from, to] = [places[page.change.from], places[page.step]];
    Object.assign(slider, { value: to, ariaValueText: `${page.step} of ${page.last}` });
    cursor.style.left = `${100 * to}%`;
    band.hidden = !page.isRange;
    Object.assign(band.style, { left: `${100 * from}%`, width: `${100 * (to - from)}%` });
    const totals = totalsAt(page.span[1]);
    const figure = ({ name, column, format, token, dash }) =>
      h("div", h(`span.stroke.${token}.${dash}`), name, h("b", format(totals[column])));
    fill(legend, series().map(figure));
    legend.title = originOf(Boolean(measuredAt(page.span[1]))).replaceAll("`", "");
  });

  // Plotly is large, and the graph must not wait for it.
  let timer = null;
  const draw = reporting(async () => {
    const Plotly = await page.plotly();
    timer = null;
    await Plotly.react(plot, series().map(line), layout(), {
      displayModeBar: false,
      responsive: true,
      doubleClick: false,
    });
    plot.style.visibility = "";
  });
  page.on("run", () => (plot.style.visibility = "hidden"));
  page.on("run steps theme", () => {
    if (page.finished) clearTimeout(timer);
    if (page.finished || !timer) timer = setTimeout(draw, page.finished ? 150 : 1500);
  });
}

function hoverText([nodes, transposes, moved, onCpu], step) {
  const title = step && page.last ? `Step ${count(step)}` : "As loaded";
  const rest = plural(nodes, "node") + (countsCpu() ? ` · ${count(onCpu)} ${fallback().place}` : "");
  return `<b>${title}</b><br>${plural(transposes, "Transpose")} · ${bytes(moved)} · ${rest}`;
}

function line({ name, column, token, dash }) {
  const rows = page.last ? page.totals : [page.totals[0], page.totals[0]];
  const peak = rows.reduce((most, row) => Math.max(most, row[column]), 1);
  const color = page.colour(token);
  return {
    name,
    type: "scatter",
    mode: "lines",
    x: page.last ? places : [0, 1],
    y: rows.map((row) => row[column] / peak),
    ...(dash === "solid" ? { text: rows.map(hoverText), hoverinfo: "text" } : { hoverinfo: "skip" }),
    line: {
      color,
      width: dash === "solid" ? 2 : 1.5,
      dash: { solid: "solid", dot: "2px,3px", dash: "6px,3px" }[dash],
    },
    ...(dash === "solid" && { fill: "tozeroy", fillcolor: `${color}1f` }),
  };
}

function layout() {
  const stretches = passStretches();
  const band = ({ first, last: end }) => ({
    type: "rect",
    layer: "below",
    x0: places[first - 1],
    x1: places[end],
    yref: "paper",
    y0: 0,
    y1: 1,
    fillcolor: page.colour("sunken"),
    line: { width: 0 },
  });
  const axis = { visible: false, fixedrange: true };
  return {
    margin: { l: 0, r: 0, t: 0, b: 0 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(document.body).fontFamily, size: 10, color: page.colour("muted") },
    xaxis: { ...axis, range: [0, 1], showspikes: false },
    yaxis: { ...axis, range: [-0.05, 1.08] },
    showlegend: false,
    dragmode: false,
    hovermode: "x",
    hoverdistance: -1,
    hoverlabel: {
      bgcolor: page.colour("raised"),
      bordercolor: page.colour("line"),
      font: { size: 11, color: page.colour("ink") },
    },
    shapes: stretches.filter((_, index) => index % 2 === 0).map(band),
  };
}

// Transposes, bytes moved and nodes over the steps. Click or drag to go to a step.

import { byId, fill, h, reporting } from "passlens/dom";
import { bytes, clamp, count, plural } from "passlens/format";
import { page } from "passlens/page";
import { passStretches } from "passlens/ui/step-query";

// The three differ by orders of magnitude, so each is drawn as a share of its own peak.
const SERIES = [
  { name: "Transposes", column: 1, format: count, token: "transpose", dash: "solid" },
  { name: "Moved", column: 2, format: bytes, token: "warn", dash: "dot" },
  { name: "Nodes", column: 0, format: count, token: "muted", dash: "dash" },
];

export function mountTimeline() {
  const plot = h("div#plot");
  const cursor = h("div.cursor");
  const slider = h("input#slider", {
    type: "range",
    min: 0,
    "aria-label": "Step",
    oninput: () => page.goTo(slider.valueAsNumber),
  });
  const figures = SERIES.map(() => h("b"));
  const legend = SERIES.map(({ name, token, dash }, index) =>
    h("div", h(`span.stroke.${token}.${dash}`), name, figures[index]),
  );
  const area = h("div.plot-area", plot, cursor);
  fill(byId("timeline"), h("div.series", legend), h("div.track", area, slider));

  const seek = ({ clientX }) => {
    const { left, width } = area.getBoundingClientRect();
    page.goTo(clamp(Math.round(((clientX - left) / width) * page.last), 0, page.last));
  };
  area.onpointerdown = (event) => {
    seek(event);
    const dragging = new AbortController();
    addEventListener("pointermove", seek, { signal: dragging.signal });
    addEventListener("pointerup", () => dragging.abort(), { signal: dragging.signal });
  };

  page.on("run step steps", () => {
    Object.assign(slider, { max: page.last, value: page.step });
    cursor.style.left = `${(100 * page.step) / Math.max(page.last, 1)}%`;
    const totals = page.totals[page.span[1]];
    SERIES.forEach(({ column, format }, index) => (figures[index].textContent = format(totals[column])));
  });

  // Plotly is large, and the graph must not wait for it.
  let timer = null;
  const draw = reporting(async () => {
    const Plotly = await page.plotly();
    timer = null;
    await Plotly.react(plot, SERIES.map(line), layout(), {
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

function hoverText([nodes, transposes, moved], step) {
  const title = step && page.last ? `Step ${count(step)}` : "As loaded";
  return `<b>${title}</b><br>${plural(transposes, "Transpose")} · ${bytes(moved)} · ${plural(nodes, "node")}`;
}

function line({ name, column, token, dash }) {
  const rows = page.last ? page.totals : [page.totals[0], page.totals[0]];
  const peak = rows.reduce((most, row) => Math.max(most, row[column]), 1);
  const color = page.colour(token);
  return {
    name,
    type: "scatter",
    mode: "lines",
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
  const last = Math.max(page.last, 1);
  const band = ({ first, last: end }) => ({
    type: "rect",
    layer: "below",
    x0: first - 1,
    x1: end,
    yref: "paper",
    y0: 0,
    y1: 1,
    fillcolor: page.colour("sunken"),
    line: { width: 0 },
  });
  const label = ({ pass, first }) => ({
    text: pass.replaceAll("<", "&lt;"),
    x: first - 1,
    xanchor: "left",
    xshift: 3,
    yref: "paper",
    y: 1,
    yanchor: "top",
    showarrow: false,
  });
  const hasRoom = ({ pass, first, last: end }) =>
    ((end - first + 1) / last) * byId("plot").clientWidth > 6 * pass.length + 12;
  const axis = { visible: false, fixedrange: true };
  return {
    margin: { l: 0, r: 0, t: 0, b: 0 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: getComputedStyle(document.body).fontFamily, size: 10, color: page.colour("muted") },
    xaxis: { ...axis, range: [0, last], showspikes: false },
    yaxis: { ...axis, range: [-0.04, 1.4] },
    showlegend: false,
    dragmode: false,
    hovermode: "x",
    hoverlabel: {
      bgcolor: page.colour("raised"),
      bordercolor: page.colour("line"),
      font: { size: 11, color: page.colour("ink") },
    },
    shapes: stretches.filter((_, index) => index % 2 === 0).map(band),
    annotations: stretches.filter(hasRoom).map(label),
  };
}

// One tensor before and after a step: in order around the largest difference, and one against the other.

import { h } from "passlens/dom";
import { page } from "passlens/page";

export const CONFIG = { displayModeBar: false, responsive: true };

let drawn = [];

export function tensorPlots({ window: near, spread }) {
  const [inOrder, against] = [h("div#tensor-plot.tensor-plot"), h("div#tensor-scatter.tensor-plot")];
  page.plotly().then((Plotly) => {
    if (!inOrder.isConnected) return;
    for (const old of drawn) Plotly.purge(old); // each listens to the window
    drawn = [inOrder, against];
    Plotly.react(
      inOrder,
      [series(near, "before", "info", "dot"), series(near, "after", "bad", "solid")],
      layout("element", "", "d"),
      CONFIG,
    );
    Plotly.react(against, scatter(spread), { ...layout("before", "after"), showlegend: false }, CONFIG);
  });
  return [
    h("section", h("h3", "Around the largest difference"), inOrder),
    h(
      "section",
      h("h3", "After against before"),
      against,
      h("small", "Equal elements would lie on the dashed line."),
    ),
  ];
}

const series = (elements, name, tone, dash) => ({
  name,
  x: elements.places,
  y: elements[name],
  mode: "lines+markers",
  line: { color: page.colour(tone), width: 1.5, dash },
  marker: { size: elements.places.length > 8 ? 3 : 7 },
});

function scatter({ before, after }) {
  const numbers = before.filter((number) => number !== null);
  const ends = [Math.min(...numbers), Math.max(...numbers)];
  return [
    {
      x: ends,
      y: ends,
      mode: "lines",
      hoverinfo: "skip",
      line: { color: page.colour("muted"), width: 1, dash: "dash" },
    },
    {
      x: before,
      y: after,
      mode: "markers",
      hoverinfo: "x+y",
      marker: { color: page.colour("bad"), size: before.length > 50 ? 3 : 7 },
    },
  ];
}

export function layout(across, up, tickformat = "") {
  const axis = (text) => ({
    title: { text, standoff: 4, font: { size: 10.5 } },
    gridcolor: page.colour("line"),
    zerolinecolor: page.colour("node-line"),
    automargin: true,
    fixedrange: true,
    nticks: 6,
  });
  return {
    margin: { l: 30, r: 6, t: 4, b: 26 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: page.colour("sans"), size: 10.5, color: page.colour("muted") },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    xaxis: { ...axis(across), tickformat },
    yaxis: axis(up),
  };
}

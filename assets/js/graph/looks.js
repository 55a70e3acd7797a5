// How each class looks, as CSS tokens. The canvas, the exported picture and the legend all read this table.

import { colour } from "passlens/theme";

const TONES = ["info", "warn", "good", "bad", "accent"];
const tinted = (tone) => ({ fill: `${tone}-soft`, border: tone, ink: `${tone}-ink` });

// The classes that overlays give to categories and to numbers.
export const SHADES = ["channels-first", "channels-last", "other-layout", "piece-0", "on-cpu", "piece-1"];
export const HEATS = [0, 1, 2, 3, 4].map((level) => `heat-${level}`);

export const PLAIN_BOX = { fill: "node", border: "node-line", ink: "ink", stroke: 1, dashed: false };
export const PLAIN_EDGE = { border: "edge", stroke: 1.25, dashed: false };

// Later entries win.
export const BOX_LOOKS = {
  input: { fill: "terminal", border: "terminal", ink: "terminal-ink" },
  output: { fill: "terminal", border: "terminal", ink: "terminal-ink" },
  stub: { fill: "canvas", border: "node-line", ink: "muted", dashed: true },
  shapes: { fill: "frame", border: "node-line", ink: "muted" },
  group: { fill: "group", border: "edge", stroke: 1.25 },
  transpose: { ...tinted("transpose"), stroke: 1.25 },
  inserted: { ...tinted("transpose"), dashed: true },
  cancelled: { fill: "canvas", border: "faded", ink: "faded", stroke: 1, dashed: true },
  ...Object.fromEntries(SHADES.map((name) => [name, { fill: `${name}-soft`, border: name, ink: "ink" }])),
  ...Object.fromEntries(HEATS.map((name) => [name, { fill: name, border: "heat", ink: "ink" }])),
  matched: { border: "info", stroke: 2.5 },
  edited: { ...tinted("warn"), stroke: 2.5 },
  added: { ...tinted("good"), stroke: 2.5 },
  removed: { ...tinted("bad"), stroke: 2.5, dashed: true },
  // A folded group that outlasts the changes in it is itself neither removed nor new.
  lasting: { fill: "info-soft", border: "info", ink: "ink", stroke: 2, dashed: false },
  ...Object.fromEntries(TONES.map((tone) => [`lit-${tone}`, { halo: tone }])),
};

export const EDGE_LOOKS = {
  traced: { border: "ink", stroke: 2 },
  new: { border: "good", stroke: 2.5 },
  cut: { border: "bad", stroke: 1.75, dashed: true },
};

// So that colour is never the only signal.
export const SIGNS = {
  removed: { sign: "−", tone: "bad" },
  added: { sign: "+", tone: "good" },
  edited: { sign: "~", tone: "warn" },
};

export function lookOf(classes, looks, plain) {
  const look = Object.assign(
    {},
    plain,
    ...Object.keys(looks)
      .filter((name) => classes.has(name))
      .map((name) => looks[name]),
  );
  for (const part of ["fill", "border", "ink", "halo"]) look[part] &&= colour(look[part]);
  return look;
}

export const layoutClass = (layout) =>
  layout.startsWith("NC") ? "channels-first" : /^N.*C$/.test(layout) ? "channels-last" : "other-layout";

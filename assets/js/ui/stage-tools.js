// What floats on the graph: the before / changes / after switch, zoom and folding, and the legend.

import { button, byId, fill, h, iconButton, toast } from "passlens/dom";
import { count } from "passlens/format";
import { MOST_UNFOLDED } from "passlens/graph/folding";
import { BOX_LOOKS, SIGNS } from "passlens/graph/looks";
import { LAYOUTS } from "passlens/graph/overlays";
import { page } from "passlens/page";

const MANY_GAPS = 0.5;
const VIEWS = ["before", "changes", "after"];

export function mountStageTools(stage) {
  const views = VIEWS.map((view) =>
    button(view, () => page.setView(view), {
      id: `view-${view}`,
      title: `Press ${view[0].toUpperCase()}`,
    }),
  );
  const isolate = button("isolate", () => stage.setIsolated(!stage.isolated), {
    id: "isolate",
    title: "Draw only what each step touches (I)",
  });
  fill(byId("views"), views, h("span.divider"), isolate);
  page.on("isolated", () => (isolate.ariaPressed = stage.isolated));
  mountTrail(stage);
  page.on("run step", () => views.forEach((each, index) => (each.ariaPressed = VIEWS[index] === page.view)));

  const folding = h(
    "div.tool-group",
    iconButton("fold", "Fold all groups", () => stage.setFolded(true), { id: "fold-all" }),
    iconButton("unfold", "Open all groups", () => unfold(stage), { id: "unfold-all" }),
  );
  const layouts = iconButton("layers", "Colour by layout (L)", toggleLayouts, { id: "colour-layouts" });
  function toggleLayouts() {
    page.overlay("layouts", page.overlays.has("layouts") ? [] : [LAYOUTS]);
    layouts.ariaPressed = page.overlays.has("layouts");
  }
  fill(
    byId("zoom-tools"),
    h(
      "div.tool-group",
      iconButton("plus", "Zoom in (+)", () => stage.camera.zoomBy(1.25), { id: "zoom-in" }),
      iconButton("minus", "Zoom out (−)", () => stage.camera.zoomBy(0.8), { id: "zoom-out" }),
      iconButton("fit", "Fit the whole graph (F)", () => stage.fit(), { id: "fit" }),
      iconButton("target", "Back to this step (S)", () => stage.showStep(), { id: "show-step" }),
    ),
    folding,
    h(
      "div.tool-group",
      iconButton("tidy", "Close the gaps that removed nodes left (T)", () => stage.tidy(), { id: "tidy" }),
      layouts,
    ),
  );
  page.on("run", () => (folding.hidden = !stage.folding.hasGroups));

  const closeGaps = button("Close gaps", () => stage.showStep(), { id: "close-gaps", hidden: true });
  byId("tidy").after(closeGaps);
  page.on("drawn", () => (closeGaps.hidden = stage.gaps < MANY_GAPS));

  let drawn = "";
  page.on("drawn", () => {
    const entries = legendEntries(stage);
    if (JSON.stringify(entries) === drawn) return;
    drawn = JSON.stringify(entries);
    fill(byId("legend"), entries.map(legendEntry));
  });
}

/** Names the open groups around the middle of the window, whose own tabs have often scrolled away. */
function mountTrail(stage) {
  let drawn = "";
  stage.canvas.cy.on("render", () => {
    const { x, y } = stage.camera.centre;
    const around = stage.scene.frames.filter(
      (frame) => frame.left < x && x < frame.right && frame.top < y && y < frame.bottom,
    );
    const signature = `${page.run} ${around.map((frame) => frame.id)}`;
    if (signature === drawn) return;
    drawn = signature;
    const crumb = ({ group, title }) =>
      button(title, () => stage.toggle(group), { kind: "quiet", title: `Fold ${title}` });
    fill(byId("trail"), around.map(crumb));
  });
}

function unfold(stage) {
  const nodes = Math.max(stage.folding.total(page.span[0]), stage.folding.total(page.step));
  if (nodes <= MOST_UNFOLDED) stage.setFolded(false);
  else
    toast(
      `${count(nodes)} nodes are too many to draw at once; click a group or search to open what you need`,
      "info",
    );
}

const withLook = ({ label, look, upTo }) => ({ label, look: BOX_LOOKS[look], upTo: upTo && withLook(upTo) });

function legendEntries(stage) {
  const keys = stage.overlays.flatMap(({ legend }) => legend?.(page.span[1], stage.scene.boxes) ?? []);
  const names = keys.length && !page.step ? [] : ["matched", "removed", "added", "edited"];
  const lights = stage.lights.filter(({ label }) => label && !names.includes(label));
  return [
    { label: "Transpose", look: BOX_LOOKS.transpose },
    ...names.map((name) => ({
      label: name,
      look: BOX_LOOKS[name],
      sign: SIGNS[name]?.sign,
    })),
    ...keys.map(withLook),
    ...lights.map(({ label, tone = "info" }) => ({
      label,
      look: { fill: `${tone}-soft`, border: tone },
      round: true,
    })),
  ];
}

function legendEntry({ label, look, sign, round, upTo }) {
  if (!look) return h("span", h("b", label));
  const { fill: background = "node", border, dashed } = look;
  const style = `background: var(--${background}); color: var(--${border}); border-style: ${dashed ? "dashed" : "solid"}`;
  return h("span", h(round ? "i.round" : "i", { style }, sign), label, upTo && legendEntry(upTo));
}

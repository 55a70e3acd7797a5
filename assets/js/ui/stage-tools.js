// The bars above and below the graph: which view and which place it shows, its legend, zoom and folding.

import { button, byId, fill, h, icon, iconButton, menuItem, toast, withMenu } from "passlens/dom";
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
  const inPlace = button("In place", () => stage.toggleAlone(), {
    id: "in-place",
    title: "Show the step in the whole graph, or on its own (I)",
  });
  fill(byId("views"), views, h("span.divider"), inPlace);
  page.on("run step", () => views.forEach((each, index) => (each.ariaPressed = VIEWS[index] === page.view)));
  fill(byId("whereabouts"), placeTurner(stage), trail(stage));

  const closeGaps = button("Close gaps", () => stage.showStep(), { id: "close-gaps", kind: "link", hidden: true });
  fill(
    byId("zoom-tools"),
    closeGaps,
    iconButton("minus", "Zoom out (−)", () => stage.camera.zoomBy(0.8), { id: "zoom-out" }),
    iconButton("plus", "Zoom in (+)", () => stage.camera.zoomBy(1.25), { id: "zoom-in" }),
    button("Fit", () => stage.fit(), { id: "fit", kind: "quiet", title: "Fit all that is drawn (F)" }),
    withMenu(button(["View", icon("up")], null, { id: "view-menu", kind: "quiet" }), () => viewItems(stage)),
  );
  page.on("drawn", () => {
    closeGaps.hidden = stage.gaps < MANY_GAPS;
    Object.assign(inPlace, { ariaPressed: !stage.isAlone, ariaDisabled: !stage.places.length });
  });

  let drawn = "";
  page.on("drawn", () => {
    const entries = legendEntries(stage);
    if (JSON.stringify(entries) === drawn) return;
    drawn = JSON.stringify(entries);
    fill(byId("legend"), entries.map(legendEntry));
  });
}

export const toggleLayouts = () => page.overlay("layouts", page.overlays.has("layouts") ? [] : [LAYOUTS]);

function viewItems(stage) {
  const { hasGroups, showsShapes } = stage.folding;
  const item = (id, label, key, action) => menuItem([label, " ", key && h("kbd", key)], "", action, { id });
  const layouts = page.overlays.has("layouts") ? "Stop colouring by layout" : "Colour by layout";
  return [
    item("show-step", "Back to this step", "S", () => stage.showStep()),
    item("tidy", "Close the gaps that removed nodes left", "T", () => stage.tidy()),
    hasGroups && item("fold-all", "Fold all groups", "", () => stage.setFolded(true)),
    hasGroups && item("unfold-all", "Open all groups", "", () => unfold(stage)),
    item("show-shapes", `${showsShapes ? "Fold" : "Show"} shape arithmetic`, "H", () => stage.toggleShapes()),
    item("colour-layouts", layouts, "L", toggleLayouts),
  ];
}

/** "1 of 12", between the buttons that lead to the other places of a step. */
function placeTurner(stage) {
  const position = h("span#place-position", { role: "status" });
  const turner = h(
    "div#places",
    { hidden: true },
    iconButton("previous", "Previous place (Shift N)", () => stage.turnPlace(-1), { id: "previous-place" }),
    position,
    iconButton("next", "Next place (N)", () => stage.turnPlace(1), { id: "next-place" }),
  );
  page.on("drawn", () => {
    turner.hidden = stage.places.length < 2;
    const all = count(stage.places.length);
    position.textContent = stage.showsAllPlaces ? `${all} places` : `${count(stage.place + 1)} of ${all}`;
  });
  return turner;
}

/** Names the groups around a step on its own, or the open ones around the middle of the window. */
function trail(stage) {
  const element = h("div#trail");
  let drawn = "";
  const draw = () => {
    const { x, y } = stage.camera.centre;
    const holds = (frame) => frame.left < x && x < frame.right && frame.top < y && y < frame.bottom;
    const groups = stage.isAlone
      ? page.trace.groupsAround(stage.places[stage.place]).filter((group) => group.kind !== "part")
      : stage.scene.frames.filter(holds).map((frame) => frame.group);
    const signature = `${page.run} ${stage.isAlone} ${groups.map((group) => group.index)}`;
    if (signature === drawn) return;
    drawn = signature;
    const crumb = (group) =>
      stage.isAlone
        ? button(h("span", group.name), () => stage.toggleAlone(), { kind: "quiet", title: `Show in ${group.name}` })
        : button(h("span", group.name), () => stage.toggle(group), { kind: "quiet", title: `Fold ${group.name}` });
    fill(element, groups.map(crumb));
  };
  page.on("drawn", draw);
  stage.canvas.cy.on("viewport", () => queueMicrotask(draw));
  return element;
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

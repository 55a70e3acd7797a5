// The keyboard.

import { byId, dialog, h } from "passlens/dom";
import { keepFocus } from "passlens/keep-focus";
import { page } from "passlens/page";
import { leaps } from "passlens/ui/leaps";
import { togglePlay } from "passlens/ui/playing";
import { toggleLayouts } from "passlens/ui/stage-tools";
import { moves } from "passlens/ui/transport";

const HELP = [
  [["←", "→"], "previous and next step"],
  [["Shift ←", "Shift →"], "previous and next pass"],
  [["K", "J"], "previous and next step that removes a Transpose"],
  [["P", "W"], "this pass, or the whole run, as one change"],
  [["Home", "End"], "first and last step"],
  [["Space"], "play, until a breakpoint"],
  [["B", "C", "A"], "before, changes, after"],
  [["S"], "back to this step"],
  [["N", "Shift N"], "next and previous place of a step that repeats"],
  [["I"], "the step in place, or on its own"],
  [["H"], "show or fold the shape arithmetic"],
  [["F"], "fit all that is drawn"],
  [["+", "−"], "zoom; so do Ctrl with the wheel, and a pinch"],
  [["↑", "↓"], "scroll; so do the wheel, and dragging"],
  [["T"], "close the gaps that removed nodes left"],
  [["L"], "colour by layout"],
  [["/"], "find a node or a weight"],
  [["Esc"], "clear the selection and the search"],
];

export const showKeys = () =>
  dialog(
    "Keys",
    h(
      "dl.keys",
      HELP.map(([keys, text]) => [
        h(
          "dt",
          keys.map((key) => h("kbd", key)),
        ),
        h("dd", text),
      ]),
    ),
  );

export function mountKeys(stage) {
  const view = (name) => () => page.setView(name);
  const actions = {
    arrowleft: ({ shiftKey }) => (shiftKey ? moves.previousPass() : moves.previous()),
    arrowright: ({ shiftKey }) => (shiftKey ? moves.nextPass() : moves.next()),
    arrowup: () => stage.canvas.cy.panBy({ x: 0, y: 120 }),
    arrowdown: () => stage.canvas.cy.panBy({ x: 0, y: -120 }),
    j: leaps.nextTranspose,
    k: leaps.previousTranspose,
    p: leaps.pass,
    w: leaps.wholeRun,
    home: moves.first,
    end: moves.last,
    " ": togglePlay,
    b: view("before"),
    c: view("changes"),
    a: view("after"),
    s: () => stage.showStep(),
    n: ({ shiftKey }) => stage.turnPlace(shiftKey ? -1 : 1),
    f: () => stage.fit(),
    i: () => stage.toggleAlone(),
    h: () => stage.toggleShapes(),
    t: () => stage.tidy(),
    l: toggleLayouts,
    "+": () => stage.camera.zoomBy(1.25),
    "=": () => stage.camera.zoomBy(1.25),
    "-": () => stage.camera.zoomBy(0.8),
    "/": () => byId("search").select(),
    "?": showKeys,
    escape: () => {
      byId("toast")?.remove();
      page.select(null);
      page.emit("escape");
    },
  };
  keepFocus();
  // Space presses a control that was reached by Tab, and plays after one that was only clicked.
  let tabbed = false;
  addEventListener("pointerdown", () => (tabbed = false));
  addEventListener("keydown", (event) => {
    const { key = "", target } = event;
    tabbed ||= key === "Tab";
    if (!page.about || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (
      document.querySelector("dialog[open], .menu:popover-open [role=menuitem]") ||
      (key === "Escape" && document.querySelector(".menu:popover-open"))
    )
      return;
    if (target.matches?.("textarea, select, input:not([type=range], [type=checkbox], [type=file])")) {
      if (key === "Escape") target.blur();
      return;
    }
    if (!Object.hasOwn(actions, key.toLowerCase()) || (key === " " && tabbed && target !== document.body))
      return;
    event.preventDefault();
    actions[key.toLowerCase()](event);
  });
}

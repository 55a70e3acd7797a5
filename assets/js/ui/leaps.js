// Moves beyond the next step: to one that removes a Transpose, to a whole pass, and to the whole run.

import { button, byId, fill, icon } from "passlens/dom";
import { page } from "passlens/page";
import { isTranspose } from "passlens/trace";
import { passStretches } from "passlens/ui/step-query";

/** @typedef {import("passlens/range").Step} Step */

/** @type {{ step: number, from: number | null }} Where the whole run was asked for. */
let earlier = { step: 0, from: null };

/** @param {Step} step */
const removesTranspose = ({ removed, index }) =>
  removed.some((key) => isTranspose(page.trace.nodeAt(key, index) ?? {}));

/** @param {1 | -1} direction */
function nearestRemoval(direction) {
  for (let index = page.step + direction; index > 0 && index <= page.last; index += direction)
    if (removesTranspose(page.trace.steps[index])) return index;
  return null;
}

/** @param {1 | -1} direction */
function toRemoval(direction) {
  const index = nearestRemoval(direction);
  if (index) page.goTo(index);
}

const showsWholeRun = () => page.last > 0 && page.shows(1, page.last);

export const leaps = {
  nextTranspose: () => toRemoval(1),
  previousTranspose: () => toRemoval(-1),
  pass() {
    const stretch = passStretches().find(({ last }) => last >= page.step);
    if (stretch) page.showRange(stretch.first, stretch.last);
  },
  wholeRun() {
    if (showsWholeRun()) return page.goTo(earlier.step, { from: earlier.from });
    earlier = { step: page.step, from: page.from };
    page.showRange(1, page.finished ? page.last : Infinity);
  },
};

export function mountLeaps() {
  /** @type {(label: unknown, action: () => void, id: string, title: string) => HTMLElement} */
  const leap = (label, action, id, title) => {
    const element = button(label, action, { kind: "chip transpose" });
    return Object.assign(element, { id, title, ariaLabel: title });
  };
  const back = leap(
    icon("previous"),
    leaps.previousTranspose,
    "previous-transpose",
    "Previous step that removes a Transpose (K)",
  );
  const forth = leap(
    ["Transpose", icon("next")],
    leaps.nextTranspose,
    "next-transpose",
    "Next step that removes a Transpose (J)",
  );
  const whole = button("Whole run", leaps.wholeRun, { kind: "chip" });
  Object.assign(whole, { id: "whole-run", title: "The original against the result (W)" });
  fill(byId("leaps"), back, forth, whole);
  page.on("run", () => (earlier = { step: 0, from: null }));
  page.on("run step steps", () => {
    back.ariaDisabled = String(!nearestRemoval(-1));
    forth.ariaDisabled = String(!nearestRemoval(1));
    Object.assign(whole, { ariaPressed: showsWholeRun(), ariaDisabled: page.finished && !page.last });
  });
}

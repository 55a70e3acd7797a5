// The user's edits, on the first card and on the card of each: to visit, to take back, and to measure.

import { button, h, iconButton, prose } from "passlens/dom";
import { editSteps, takeBack } from "passlens/edits";
import { count } from "passlens/format";
import { page } from "passlens/page";

export function editList() {
  const steps = editSteps();
  if (!steps.length) return null;
  const compare = button("Compare the numbers", () => page.emit("compare-numbers", steps.length), {
    id: "compare-edits",
    title: "What the edits did to each tensor",
  });
  return h(
    "section#edit-list",
    h("h3", "Your edits", h("span.count", count(steps.length))),
    h("div.list", steps.map(row)),
    h("p.muted", "They come before the passes, and the check compares the result with the edited model."),
    !page.offline && h("div.row.actions", compare),
  );
}

/** @param {any} step */
function row(step) {
  const parts = [h("span.count", count(step.index)), h("span.sentence", prose(step.summary))];
  const visit = button(parts, () => page.goTo(step.index), { kind: "list-row" });
  visit.ariaCurrent = String(step.index === page.step);
  return h("div.row", visit, !page.offline && iconButton("undo", "Take back", () => takeBack(step)));
}

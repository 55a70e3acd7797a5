// The user's edits: all of them on the first card, and what can be done with one on its own card.

import { button, h, icon, iconButton, prose } from "passlens/dom";
import { editSteps, takeBack } from "passlens/edits";
import { count } from "passlens/format";
import { page } from "passlens/page";

const explanation = () => h("p.muted", "Edits come before the passes. The check compares the result with the edited model.");

export function editList() {
  const steps = editSteps();
  if (!steps.length) return null;
  return h(
    "section#edit-list",
    h("h3", "Your edits", h("span.count", count(steps.length))),
    h("div.list", steps.map(row)),
    explanation(),
    !page.offline && h("div.actions", compareButton()),
  );
}

/** @param {any} step */
export function editActions(step) {
  const undo = button([icon("undo"), "Take back"], () => takeBack(step));
  undo.id = "take-back";
  return [!page.offline && h("div.actions", undo, compareButton()), explanation()];
}

/** @param {any} step */
function row(step) {
  const parts = [h("span.count", count(step.index)), h("span.sentence", prose(step.summary))];
  const visit = button(parts, () => page.goTo(step.index), { kind: "list-row" });
  return h("div.row", visit, !page.offline && iconButton("undo", "Take back", () => takeBack(step)));
}

/** Two fixed batches take no common input. That edit changes no number, and nor do the renamings after it. */
function compareButton() {
  const steps = editSteps();
  const hasFixedBatch = typeof page.options.batch === "number";
  const batch = hasFixedBatch && steps.find((/** @type {any} */ step) => step.details.batch);
  const last = batch ? batch.index - 1 : steps.length;
  const compare = button("Compare the numbers", () => page.emit("compare-numbers", last));
  return last > 0 && Object.assign(compare, { id: "compare-edits", title: "What the edits did to each tensor" });
}

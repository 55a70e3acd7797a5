// Offers the input sizes at which the check ran, in the boxes that viewer/forms/sizes.py makes.

import { button, fill, h } from "passlens/dom";
import { page } from "passlens/page";

/** @type {{ shapes?: Record<string, number[]> } | undefined} Undefined until the check has ended. */
let verdict;

page.on("checked", (/** @type {typeof verdict} */ found) => {
  verdict = found;
  for (const element of document.querySelectorAll(".size-proposal")) offerSizes(/** @type {HTMLElement} */ (element));
});

/** @param {HTMLElement} element In a form, beside the boxes. */
export function offerSizes(element) {
  const shapes = new Map(Object.entries(verdict?.shapes ?? {}));
  const all = [...(element.closest("form")?.querySelectorAll("input") ?? [])];
  const boxes = all.filter(({ dataset }) => shapes.has(dataset.input ?? ""));
  const use = () => {
    for (const box of boxes) {
      const shape = shapes.get(box.dataset.input ?? "") ?? [];
      box.value = box.dataset.axis ? String(shape[Number(box.dataset.axis)]) : shape.join(", ");
    }
  };
  const isEager = element.classList.contains("eager");
  if (isEager && boxes.every((box) => !box.value)) use();
  const waiting = isEager && !verdict && h("small.row", h("span.spinner"), "The check is looking for sizes that run…");
  fill(element, boxes.length ? button("Use the sizes of the check", use, { kind: "link" }) : waiting);
}

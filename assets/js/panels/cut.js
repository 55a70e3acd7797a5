// In the selection panel: makes a tensor of the original an input or an output of the model.

import { button, dialog, fill, h, menuItem, withMenu } from "passlens/dom";
import { loadedNames } from "passlens/edits";
import { plural } from "passlens/format";
import { page } from "passlens/page";
import { onlyFor, OWN } from "passlens/run-kinds";

/** @typedef {"cut_from" | "cut_to"} Side */

/** @type {Record<Side, string[]>} The tensors of a cut that is still being picked. */
let marked = { cut_from: [], cut_to: [] };
/** @type {Set<string> | undefined} */
let originalNames;
let picked = "";
const note = h("div.stack#marked-cut");
const opener = withMenu(h("button#cut-here", { type: "button" }, "Cut here"), () => [
  menuItem("End the model here", "It becomes an output", () => cut("cut_to")),
  menuItem("Start the model here", "It becomes an input", () => cut("cut_from")),
  menuItem("Mark as an output", "Then pick more, such as a detector's other heads", () => mark("cut_to")),
  menuItem("Mark as an input", "Then pick more", () => mark("cut_from")),
]);

page.on("run", () => {
  originalNames = undefined;
  unmark();
});

if (!page.offline) page.on("details", onlyFor(OWN, offerCut));

/** @param {{ node: any, actions: HTMLElement }} details */
function offerCut({ node, actions }) {
  const loaded = loadedNames();
  /** @type {string[]} */
  const names = node.outputs.map((/** @type {any} */ value) => loaded.get(value?.name) ?? value?.name).filter(isOriginal);
  if (!names.length) return;
  picked = names[0];
  const choice = h(
    "select",
    { "aria-label": "Tensor to cut at", onchange: () => (picked = choice.value) },
    names.map((name) => h("option", name)),
  );
  actions.prepend(...(names.length > 1 ? [choice] : []), opener);
  actions.after(note);
}

/** @param {string} name The cut comes before the passes, so it knows no tensor that they made. */
function isOriginal(name) {
  originalNames ??= new Set(
    [...page.trace.values.values()].filter((value) => value.producer?.born === 0).map((value) => value.name),
  );
  return Boolean(name) && originalNames.has(name);
}

/** @param {Side} side */
function mark(side) {
  marked[side] = [...new Set([...marked[side], picked])];
  const lines = Object.entries({ Inputs: marked.cut_from, Outputs: marked.cut_to })
    .filter(([, names]) => names.length)
    .map(([title, names]) => h("div", h("span.muted", `${title}: `), h("span.mono", names.join(", "))));
  fill(note, lines, h("div.row", button("Cut at the marks", () => apply(marked)), button("Clear the marks", unmark)));
}

function unmark() {
  marked = { cut_from: [], cut_to: [] };
  fill(note);
}

/** @param {Side} side It leaves no mark, which the next cut would take along if this one is refused. */
const cut = (side) => apply({ ...marked, [side]: [...new Set([...marked[side], picked])] });

/** @param {Record<Side, string[]>} tensors */
async function apply(tensors) {
  const sides = Object.fromEntries(Object.entries(tensors).filter(([, names]) => names.length));
  try {
    // The steps of the cut model are others.
    await page.rerun({ ...sides, skip_step: [], stop_after: null });
  } catch (refusal) {
    const { missing } = await page.post("missing-starts", sides).catch(() => ({ missing: [] }));
    if (!missing.length) throw refusal;
    offerToClose({ ...tensors, cut_from: [...(sides.cut_from ?? page.options.cut_from), ...missing] }, missing);
  }
}

/**
 * @param {Record<Side, string[]>} closed
 * @param {string[]} missing
 */
function offerToClose(closed, missing) {
  const accept = () => {
    box.close();
    return apply(closed);
  };
  const add = button(`Add ${missing.length > 1 ? "them" : "it"} and cut`, accept, { kind: "primary" });
  const box = dialog(
    `This cut needs ${plural(missing.length, "more input")}`,
    h("p", "What lies below the cut also reads:"),
    h("pre#missing-inputs", missing.join("\n")),
    h("div.row.answers", button("Cancel", () => box.close()), add),
  );
  add.focus();
}

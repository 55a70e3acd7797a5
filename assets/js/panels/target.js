// Chooses the target in the header, and tells of the selected node what the target does with it.

import { button, byId, fill, h, icon, menuItem, prose, withMenu } from "passlens/dom";
import { count, plural } from "passlens/format";
import { page } from "passlens/page";
import { OWN, showFor } from "passlens/run-kinds";
import { fallback, markAt, sourceOf, totalsAt } from "passlens/target/deployment";
import { TARGET_OVERLAYS } from "passlens/target/overlays";
import { lives } from "passlens/trace";
import { slot } from "passlens/ui/slots";

/** @returns {any} */
const about = () => page.about;

const name = h("span.name");
const chooser = page.offline
  ? h("div.row", icon("chip"), name)
  : withMenu(button([icon("chip"), name, icon("down")], null, { kind: "quiet" }), choices);
chooser.id = "target";
slot("model")?.insertBefore(chooser, byId("upload"));
showFor(OWN, chooser, () => !page.offline || page.options.target);

function choices() {
  /** @param {[string | null, string]} choice */
  const item = ([target, label]) => {
    const isChosen = target === page.options.target;
    const hint = target === label ? "" : (target ?? "NPUs need one");
    return menuItem(label, hint, () => isChosen || page.rerun({ target }), { ariaCurrent: isChosen });
  };
  return [h("h3", "Optimize for"), [[null, "No target"], ...about().targets].map(item)];
}

function show() {
  const { target } = page.options;
  fill(name, target ?? "Target");
  chooser.title = target ? `Optimized for ${target}` : "No target is chosen. NPUs need one.";
  chooser.classList.toggle("chosen", Boolean(target));
  page.overlay("target", page.target ? TARGET_OVERLAYS : []);
}

/** @param {{ node: any, section: (title: string) => HTMLElement }} details */
function describe({ node, section }) {
  const step = page.span.findLast((each) => lives(node, each));
  if (!page.target || step === undefined || node.key < 0) return;
  /** @param {import("passlens/target/deployment").Layer} layer */
  const mark = (layer) => markAt(layer, node, step);
  const added = Number(mark("before") ?? 0) + Number(mark("after") ?? 0);
  const place = mark("piece")
    ? `In piece ${mark("piece")} of ${count(totalsAt(step)[4])}.`
    : "It is folded away.";
  const part = section(sourceOf(step));
  part.id = "on-target";
  if (mark("fails")) part.append(h("p.notice.bad", prose(`The model ${mark("fails")}.`)));
  else if (mark("cpu")) part.append(h("p.notice.on-cpu", prose(`${fallback().title}: ${mark("cpu")}.`)));
  else part.append(h("p", mark("cancelled") ? "The compiler cancels it." : place));
  const why = mark("added") ? `: ${mark("added")}` : "";
  if (added) part.append(h("p", prose(`The compiler adds ${plural(added, "Transpose")} here${why}.`)));
  part.parentElement?.querySelector("section")?.before(part);
}

/** The selection is drawn anew only when its wiring changes, and a node's fate can change without that. */
let fate = "";
function follow() {
  const node = page.target && page.trace.nodeAt(page.selected, page.span[1]);
  const step = page.span[1];
  const layers = /** @type {const} */ (["cpu", "fails", "piece", "cancelled", "before", "after"]);
  const now = node
    ? `${layers.map((layer) => markAt(layer, node, step))} ${totalsAt(step)[4]} ${sourceOf(step)}`
    : "";
  if (now && now !== fate) page.emit("select");
  fate = now;
}

page.on("run finished measured", show);
page.on("step measured", follow);
page.on("details", describe);

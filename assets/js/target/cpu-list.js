// The nodes that the target fails on or leaves to the CPU, by reason.

import { growing, h, prose } from "passlens/dom";
import { plural } from "passlens/format";
import { page } from "passlens/page";
import { fallback, markAt } from "passlens/target/deployment";
import { lives } from "passlens/trace";

const AT_FIRST = 3; // nodes for each reason

/** @type {(layer: "cpu" | "fails", step: number) => any[]} */
const marked = (layer, step) =>
  page.target
    ? [...page.trace.nodes.values()].filter((node) => lives(node, step) && markAt(layer, node, step))
    : [];

/** @param {number} step */
export const nodesOnCpu = (step) => [...marked("fails", step), ...marked("cpu", step)];

/** @param {number} step */
export function cpuList(step) {
  const failing = list("fails", step, "bad", `that ${page.options.target} fails on`);
  const parts = [...failing, ...list("cpu", step, "on-cpu", fallback().place)];
  return parts.length ? h("section.cpu-list", parts) : null;
}

/**
 * @param {"cpu" | "fails"} layer
 * @param {number} step
 * @param {string} tone
 * @param {string} where
 */
function list(layer, step, tone, where) {
  const nodes = marked(layer, step);
  if (!nodes.length) return [];
  const groups = [...Map.groupBy(nodes, (node) => `${node.op} ${markAt(layer, node, step)}`).values()];
  /** @param {any[]} alike */
  const card = (alike) =>
    h(
      `div.notice.${tone}.stack`,
      h("b", `${alike[0].op} × ${alike.length}`),
      prose(markAt(layer, alike[0], step)),
      growing(h("div.chips"), alike, (/** @type {any} */ node) => page.nodeLink(node.key), AT_FIRST),
    );
  const cards = groups.sort((a, b) => b.length - a.length).map(card);
  return [h("p.lead", `${plural(nodes.length, "node")} ${where}`), ...cards];
}

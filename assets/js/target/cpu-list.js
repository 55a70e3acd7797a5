// The nodes that the target leaves to the CPU, by reason.

import { growing, h, prose } from "passlens/dom";
import { plural } from "passlens/format";
import { page } from "passlens/page";
import { markAt } from "passlens/target/deployment";
import { lives } from "passlens/trace";

const AT_FIRST = 3; // nodes for each reason

/** @param {number} step */
export const nodesOnCpu = (step) =>
  page.target
    ? [...page.trace.nodes.values()].filter((node) => lives(node, step) && markAt("cpu", node, step))
    : [];

/** @param {number} step */
export function cpuList(step) {
  const nodes = nodesOnCpu(step);
  if (!nodes.length) return null;
  const groups = [...Map.groupBy(nodes, (node) => `${node.op} ${markAt("cpu", node, step)}`).values()];
  /** @param {any[]} alike */
  const card = (alike) =>
    h(
      "div.notice.on-cpu.stack",
      h("b", `${alike[0].op} × ${alike.length}`),
      prose(markAt("cpu", alike[0], step)),
      growing(h("div.chips"), alike, (/** @type {any} */ node) => page.nodeLink(node.key), AT_FIRST),
    );
  const cards = groups.sort((a, b) => b.length - a.length).map(card);
  return h("section.cpu-list", h("p.lead", `${plural(nodes.length, "node")} on the CPU`), cards);
}

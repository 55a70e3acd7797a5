// A step as a small picture, for when its nodes are too far apart in the graph to be seen together.

import { count, plural } from "passlens/format";
import { isolate, keysOf } from "passlens/graph/focus";
import { svgOf } from "passlens/graph/picture";
import { composeScene } from "passlens/graph/scene";
import { sketch } from "passlens/graph/sketch";
import { inputsAt, isTranspose } from "passlens/trace";

const MOST_NODES = 8;

/** An SVG element, or null where the step is too large for one. */
export function closeUp(trace, index, span) {
  const step = trace.steps[index];
  if (step.details.region) return foldedRegion(trace, step);
  if (keysOf(step).length > MOST_NODES) return null;
  const scene = composeScene(isolate(trace, step), { change: step, span, selected: null, lights: [] });
  return svgOf(scene, { background: "none" });
}

/** The region as one box, between the Transposes that come and go at its border. One box counts several. */
function foldedRegion(trace, step) {
  const region = new Set(step.details.region);
  const border = ["removed", "added"].flatMap((state) =>
    step[state]
      .map((key) => trace.nodeAt(key, step.index))
      .filter(isTranspose)
      .map((node) => {
        const isBelow = region.has(inputsAt(node, step.index)[0]?.producer?.key);
        return { state, isBelow, note: node.conversion ?? node.note };
      }),
  );
  // More than two boxes in a row would be too small to read.
  const sides = Map.groupBy(border, (each) => `${each.state} ${each.isBelow}`);
  const transposes = [...sides].map(([id, alike]) => {
    const { state, isBelow, note } = alike[0];
    const times = alike.length > 1 ? `${count(alike.length)} × ` : "";
    const kind = alike.every((each) => each.note === note) ? note : "various perms";
    return { id, op: "Transpose", note: times + kind, state, inputs: isBelow ? ["region"] : [] };
  });
  const ops = new Set([...region].map((key) => trace.nodeAt(key, step.index)?.op));
  const inputs = transposes.filter((each) => !each.inputs.length).map((each) => each.id);
  const box = {
    id: "region",
    op: plural(region.size, "operator"),
    note: [...ops].join(", "),
    state: "edited",
    inputs,
  };
  return sketch([...transposes, box]);
}

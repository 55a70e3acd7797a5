// A small graph that is no part of the model, such as a side of a rule, drawn as the model is.

import { Arrangement } from "passlens/graph/arrangement";
import { svgOf } from "passlens/graph/picture";
import { composeScene } from "passlens/graph/scene";
import { Trace } from "passlens/trace";

/** `nodes` are `{ id, op, note?, inputs, kind?, state? }`. For an input or output, `op` is its name. */
export function sketch(nodes) {
  const numbers = new Map(nodes.map((node, index) => [node.id, index + 1]));
  const keyOf = ({ id, kind = "op" }) => numbers.get(id) * (kind === "op" ? 1 : -1);
  const trace = new Trace();
  trace.add({
    groups: [[-1, "", "graph"]],
    values: nodes.map(({ id }) => [numbers.get(id), "", "", "", ""]),
    nodes: nodes.map((node) => {
      const { id, kind = "op", op, inputs = [], note = "" } = node;
      return [
        numbers.get(id),
        keyOf(node),
        kind,
        op,
        op,
        0,
        inputs.map((each) => numbers.get(each)),
        [numbers.get(id)],
        note,
        [],
      ];
    }),
  });
  for (const node of nodes)
    if (node.state) trace.steps[0][node.state] = [...trace.steps[0][node.state], keyOf(node)];
  const arrangement = new Arrangement(trace, { from: 0, to: 0, now: 0 });
  const state = { change: trace.steps[0], span: [0, 0], selected: null, lights: [] };
  const picture = svgOf(composeScene(arrangement, state), { background: "none" });
  picture.classList.add("sketch");
  return picture;
}

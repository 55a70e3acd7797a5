// The selected node: its attributes, what it reads and writes, and whatever the panels add.

import { button, byId, fill, h, iconButton } from "passlens/dom";
import { bytes, count } from "passlens/format";
import { page } from "passlens/page";
import { onlyFor, OWN } from "passlens/run-kinds";
import { inputsAt, lives } from "passlens/trace";
import { addBreakpoint } from "passlens/ui/playing";
import { filterSteps } from "passlens/ui/step-list";

const MOST_LISTED = 24;

export function mountSelection() {
  let shown = "";
  page.on("run finished select", draw);
  page.on("step", () => signature() === shown || draw());

  function draw() {
    shown = signature();
    const element = byId("selection");
    element.hidden = page.selected === null;
    if (element.hidden) return fill(element);
    const node = selectedNode();
    const body = h("div.details");
    const section = (title) => body.appendChild(h("section", h("h3", title)));
    fill(element, heading(node), body);
    const actions = h("div.actions#node-actions");
    body.append(h("p.mono.node-name", node.label), actions);
    describe(node, body, section);
    page.emit("details", { key: node.key, node, section, actions });
  }
}

const selectedNode = () => page.trace.nodeIn(page.selected, page.span);

/** The step whose wiring is shown: the one in view, as far as the node exists then. */
const stepFor = (node) =>
  page.span.findLast((step) => lives(node, step)) ?? Math.max(Math.min(page.span[1], node.died - 1), node.born);

/** Changes whenever the panel would look different, so that most steps leave it alone. */
function signature() {
  if (page.selected === null) return "";
  const node = selectedNode();
  const readers = node.outputs.flatMap((value) => page.trace.readers(value, stepFor(node)));
  const ids = [node, ...inputsAt(node, stepFor(node)), ...readers].map((each) => each?.id);
  return `${ids} ${lives(node, page.span[1])}`;
}

function heading(node) {
  const show = iconButton("target", "Show it in the graph", () => page.visit(node.key));
  const close = iconButton("close", "Close (Esc)", () => page.select(null));
  return h(
    "header",
    h("h2", node.op),
    node.conversion && h("span.chip.transpose", node.conversion),
    show,
    close,
  );
}

function describe(node, body, section) {
  const { trace } = page;
  const step = stepFor(node);
  if (node.kind === "foreign") body.append(h("p.muted", node.note));
  if (!lives(node, page.span[1])) {
    const goes = node.died <= page.span[1];
    const when = goes ? trace.versions.get(node.key).at(-1).died : node.born;
    body.append(h("p.muted", goes ? "Removed in " : "Not there before ", page.stepLink(when)));
  }
  if (node.attrs.length) {
    section("Attributes").append(
      h(
        "dl",
        node.attrs.map(([name, text]) => [h("dt", name), h("dd.mono", text)]),
      ),
    );
  }
  const inputs = inputsAt(node, step)
    .map((value, slot) => value && inputRow(node, value, slot))
    .filter(Boolean);
  if (inputs.length) section("Inputs").append(...limited(inputs));
  const outputs = node.outputs.filter(Boolean).map((value) => outputRow(value, trace.readers(value, step)));
  if (outputs.length) section("Outputs").append(...limited(outputs));
  if (node.key > 0) offerSteps(node, body);
}

const offerSteps = onlyFor(OWN, (node, body) => {
  const steps = button("Its steps", () => filterSteps(node.label), {
    title: "List only the steps that touch this node",
  });
  const stop = button("Break here", () => addBreakpoint(node.label, { isNode: true }), {
    title: "Stop playing at steps that touch this node",
  });
  body.append(h("div.row.actions", steps, stop));
});

const limited = (items) =>
  items.length > MOST_LISTED
    ? [...items.slice(0, MOST_LISTED), h("span.muted", `and ${count(items.length - MOST_LISTED)} more`)]
    : items;

const tensorLine = (role, value) =>
  h(
    "div.tensor-line",
    role && h("b", role),
    h("span.mono", `${value.type} ${value.shape || "of unknown shape"}`),
  );

const tensorName = (value) => h("div.tensor-name.mono.muted", value.name);

function inputRow(node, value, slot) {
  const role = node.kind === "output" ? "" : page.trace.inputName(node, slot);
  const origin = value.producer
    ? h("div.chips", "from", page.nodeLink(value.producer.key))
    : value.constant && constant(value);
  return h("div.tensor", tensorLine(role, value), tensorName(value), origin);
}

function outputRow(value, readers) {
  const used = [...new Set(readers.map((reader) => reader.layout).filter(Boolean))];
  const layouts =
    value.layout &&
    h("div.layouts", `made in ${value.layout}`, used.length > 0 && `, used in ${used.join(" and ")}`);
  const links = limited(readers.map((reader) => page.nodeLink(reader.key)));
  return h(
    "div.tensor",
    tensorLine("", value),
    tensorName(value),
    layouts,
    h("div.chips", links.length ? ["to", links] : "unused"),
  );
}

/** The elements of a weight stay on the server until they are asked for. */
function constant(value) {
  if (value.constant[0] !== "⟨") return h("div.mono", `= ${value.constant}`);
  if (page.offline) return h("div.muted", "a weight, left out of this file");
  const holder = h("div");
  const look = async () => {
    const { figures = [], text, bytes: size } = await page.get("weight", { value: value.id });
    fill(
      holder,
      h("div.muted", [bytes(size), ...figures.map((pair) => pair.join(" "))].join(" · ")),
      h("pre", text),
    );
    holder.scrollIntoView({ block: "nearest" });
  };
  holder.append(button("Show values", look, { kind: "chip" }));
  return holder;
}

// In the selection panel: the edits that a node or a port of the model as loaded offers.

import { button, dialog, fill, h, menuItem, prose, withMenu } from "passlens/dom";
import { changeEdits, edits, loadedNames } from "passlens/edits";
import { page } from "passlens/page";
import { onlyFor, OWN } from "passlens/run-kinds";

/** @typedef {{ name: string, value: string | null, fallback: string, hint: string }} Attribute */

/** @type {string[]} The tensors of the selected node that could become outputs. */
let inner = [];
const chooseOutput = withMenu(h("button#add-output", { type: "button" }, "Add output"), () =>
  inner.map((name) => menuItem(name, "", () => addOutput(name))),
);

if (!page.offline) page.on("details", onlyFor(OWN, offerEdits));

/** @type {(id: string, label: string, onclick: () => unknown, title?: string) => HTMLElement} */
const action = (id, label, onclick, title = "") => Object.assign(button(label, onclick), { id, title });

/** @param {{ node: any, actions: HTMLElement }} details */
function offerEdits({ node, actions }) {
  const [first] = page.trace.versions.get(node.key);
  if (node.key < 0) actions.append(...portActions(node));
  else if (first.born === 0) actions.append(...nodeActions(first));
}

/** @param {any} node */
const isInBody = (node) => page.trace.groupsAround(node).some((/** @type {any} */ group) => group.kind === "body");

/** @param {any} node */
function portActions(node) {
  if (isInBody(node)) return [];
  const rename = action("rename-port", "Rename", () => askName(node));
  return node.kind === "input" ? [rename, action("change-batch", "Change batch", askBatch)] : [rename];
}

/** @param {any} node As it was loaded. */
function nodeActions(node) {
  const isOutput = (/** @type {any} */ value) =>
    page.trace.readers(value, 0).some((/** @type {any} */ reader) => reader.kind === "output") ||
    edits().some(({ option, text }) => option === "add_output" && text === value.name);
  inner = node.outputs
    .filter((/** @type {any} */ value) => value && !isOutput(value))
    .map((/** @type {any} */ value) => value.name);
  if (edits().some(({ option, step }) => option === "bypass" && step.details.node === node.key)) return [];
  const add = action("add-output", "Add output", () => addOutput(inner[0]), "Make its result an output too");
  return [
    action("bypass", "Bypass", () => bypass(node), "Take it out, and pass its input on"),
    action("set-attribute", "Set attribute", () => askAttributes(node)),
    inner.length > 0 && !isInBody(node) && (inner.length > 1 ? chooseOutput : add),
  ].filter((each) => each !== false);
}

/** @param {string} name */
const addOutput = (name) => changeEdits([["add_output", name]]);

/** @param {any} node */
async function bypass(node) {
  const { name } = await page.get("editable-node", { key: node.key });
  await changeEdits([["bypass", name]]);
}

/** @param {any} port */
function askName(port) {
  const old = page.trace.versions.get(port.key)[0].label;
  const now = [...loadedNames()].find(([, loaded]) => loaded === old)?.[0] ?? old;
  const field = input(now, { id: "new-name" });
  ask(`Rename the ${port.kind}`, "Rename", [labelled("Name", field, now !== old && `It was loaded as \`${old}\`.`)], () => {
    const name = field.value.trim();
    const isOld = (/** @type {any} */ { option, text }) => option === "rename" && text === `${old}=${now}`;
    return changeEdits(name === old ? [] : [["rename", `${old}=${name}`]], isOld);
  });
}

function askBatch() {
  const field = input(String(page.options.batch ?? ""), { id: "new-batch", placeholder: "8, or n" });
  const hint = "A size, or a name for a batch of any size. Reshapes and constants follow, if no node mixes the samples.";
  ask("Change the batch", "Change", [labelled("Batch", field, hint)], () => {
    const text = field.value.trim();
    return changeEdits(text ? [["batch", text]] : [], ({ option }) => option === "batch");
  });
}

/** @param {any} node */
async function askAttributes(node) {
  /** @type {{ name: string, attributes: Attribute[] }} */
  const { name, attributes } = await page.get("editable-node", { key: node.key });
  if (!attributes.length) throw new Error(`this ${node.op} has no attribute that can be typed`);
  const isOwn = (/** @type {any} */ { option, step }) => option === "set" && step.details.node === node.key;
  const earlier = new Map(edits().filter(isOwn).map(({ step }) => [step.details.attribute, step.details.text]));
  const rows = attributes.map((attribute) => {
    const loaded = attribute.value ?? "";
    const text = earlier.get(attribute.name) ?? loaded;
    const field = input(text === "None" ? "" : text, { placeholder: attribute.fallback });
    return { ...attribute, loaded, field };
  });
  const fields = rows.map((row) => labelled(row.name, row.field, "", row.hint));
  const note = h("p.muted", "An empty field takes the default. Shapes below the node are inferred again.");
  ask(`Attributes of the ${node.op}`, "Set", [h("p.mono.node-name", node.label), fields, note], () => {
    const changed = rows.filter(({ field, loaded }) => field.value.trim() !== loaded);
    return changeEdits(
      changed.map((row) => ["set", `${name}.${row.name}=${row.field.value.trim() || "None"}`]),
      isOwn,
    );
  });
}

/**
 * @param {string} value
 * @param {object} properties
 */
const input = (value, properties) => h("input.mono", { value, spellcheck: false, autocomplete: "off", ...properties });

/** @type {(label: string, field: HTMLElement, hint?: string | false, title?: string) => HTMLElement} */
const labelled = (label, field, hint, title) =>
  h("label.field", { title }, h("span", label), field, hint && h("small", prose(hint)));

/**
 * A dialog that stays open, with the cause, if the edit is refused.
 * @param {string} title
 * @param {string} verb
 * @param {unknown[]} fields
 * @param {() => Promise<void>} apply
 */
function ask(title, verb, fields, apply) {
  const problem = h("div.notice.bad", { role: "alert", hidden: true });
  const submit = h("button.primary#apply-edit", { type: "submit" }, verb);
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    submit.disabled = problem.hidden = true;
    try {
      await apply();
      box.close();
    } catch (error) {
      fill(problem, prose(/** @type {Error} */ (error).message));
      submit.disabled = problem.hidden = false;
      form.querySelector("input")?.focus();
    }
  };
  const answers = h("div.row.answers", button("Cancel", () => box.close()), submit);
  const form = h("form.stack.edit-form", { onsubmit }, fields, problem, answers);
  const box = dialog(title, form);
  form.querySelector("input")?.focus();
  form.querySelector("input")?.select();
}

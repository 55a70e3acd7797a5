// The form for all options of a run. Applying it runs the original model again.

import { labelOf, namingControls } from "passlens/control-names";
import { button, dialog, fill, h, prose } from "passlens/dom";
import { page } from "passlens/page";

const DEFAULTS = {
  passes: null,
  skip_rule: [],
  skip_step: [],
  stop_after: null,
  avoid_ops: [],
  freeze_initializers: false,
  aggressive: false,
  input_shape: {},
  distrust_dim_names: false,
  shape_op: false,
  layout: null,
  io_layout: "keep",
  keep_layout: [],
  max_rank: null,
};

const flagOf = (name) => `--${name.replaceAll("_", "-")}`;

export function changedOptions() {
  const differs = (name) => JSON.stringify(page.options[name]) !== JSON.stringify(DEFAULTS[name]);
  return [...Object.keys(DEFAULTS).filter(differs), ...(page.options.rules.length ? ["rules"] : [])].map(
    (name) => labelOf(flagOf(name)),
  );
}

export function showOptions() {
  const form = h("form#options-form");
  const problem = h("div.notice.bad", { hidden: true, role: "alert" });
  const apply = h("button#apply-options.primary", "Run again");
  const box = dialog("Options", form);
  box.classList.add("broad");
  let fields;
  const draw = (options) => {
    fields = new Fields(options);
    const reset = button("Reset to defaults", () => draw({ ...DEFAULTS, rules: [] }), { kind: "quiet" });
    const note = h("span.muted", "Every run starts from the original model.");
    fill(
      form,
      h("div.columns", sections(fields)),
      h("div.form-end", problem, h("div.row", note, reset, apply)),
    );
  };
  draw(page.options);
  form.onsubmit = async (event) => {
    event.preventDefault();
    apply.disabled = true;
    try {
      await page.rerun(fields.read());
      box.close();
    } catch (error) {
      problem.hidden = apply.disabled = false;
      fill(problem, prose(error.message));
    }
  };
}

const sections = (fields) => [
  h(
    "div",
    section("Passes", fields.passes()),
    section(
      "What may change",
      fields.toggle(
        "aggressive",
        "Aggressive",
        "Also change operators where that removes Transposes. It can be slower on a CPU.",
      ),
      fields.toggle(
        "freeze_initializers",
        "Freeze initializers",
        "Treat weights that are also listed as inputs as constants.",
      ),
      fields.text(
        "avoid_ops",
        "Operators to avoid",
        "No pass creates these, and those present are marked.",
        "Gelu, Einsum",
      ),
    ),
  ),
  h(
    "div",
    section(
      "Layout",
      fields.choice("layout", "Back end", "Channels-last writes operators of the domain passlens.nhwc.", {
        "": "standard ONNX",
        nhwc: "channels-last (NHWC)",
      }),
      fields.choice("io_layout", "Inputs and outputs", "Callers must then pass and expect the new layout.", {
        keep: "keep their layout",
        free: "whichever is cheapest",
        nchw: "NCHW",
        nhwc: "NHWC",
      }),
      fields.text(
        "keep_layout",
        "Keep the layout of",
        "Operators or nodes that no permutation may cross.",
        "Softmax, conv_3",
      ),
      fields.text("max_rank", "Highest rank", "Transposes above it are rewritten.", "as the model has it"),
    ),
    section(
      "Hold back",
      fields.text("skip_rule", "Skip rules", "", "merge_transposes"),
      fields.text("skip_step", "Skip steps", "", "3, 17"),
      fields.text("stop_after", "Stop after step", "", "the last"),
      fields.rules(),
    ),
  ),
  h(
    "div",
    section("Pin input sizes", fields.pins()),
    section(
      "Shapes",
      fields.toggle(
        "distrust_dim_names",
        "Distrust dimension names",
        "Never take two sizes to be equal because their names are.",
      ),
      fields.toggle(
        "shape_op",
        "Shape operator",
        "Write what remains of each shape chain as one node with its matrix.",
      ),
    ),
  ),
];

const section = (title, ...children) => h("section", h("h3", title), children);

/** Makes the controls, and remembers how to read each. */
class Fields {
  #readers = {};

  constructor(options) {
    this.options = options;
  }

  read() {
    return Object.fromEntries(Object.entries(this.#readers).map(([name, read]) => [name, read()]));
  }

  toggle(name, label, hint) {
    const input = h("input", { type: "checkbox", name, checked: this.options[name] });
    this.#readers[name] = () => input.checked;
    return checkRow(input, label, hint, flagOf(name));
  }

  text(name, label, hint, placeholder) {
    const value = [this.options[name] ?? []].flat().join(", ");
    return this.#labelled(
      h("input", { name, value, placeholder, spellcheck: false, autocomplete: "off" }),
      label,
      hint,
    );
  }

  choice(name, label, hint, choices) {
    const chosen = this.options[name] ?? "";
    const items = Object.entries(choices).map(([value, text]) =>
      h("option", { value, selected: value === chosen }, text),
    );
    return this.#labelled(h("select", { name }, items), label, hint);
  }

  passes() {
    const inputs = page.about.passes.map(({ name }) =>
      h("input", {
        type: "checkbox",
        name: "passes",
        value: name,
        checked: this.options.passes?.includes(name) ?? true,
      }),
    );
    this.#readers.passes = () => {
      const on = inputs.filter((input) => input.checked).map((input) => input.value);
      return on.length === inputs.length ? null : on;
    };
    return h(
      "div.pass-choices",
      page.about.passes.map(({ name, description }, index) =>
        checkRow(inputs[index], name, "", namingControls(description)),
      ),
    );
  }

  rules() {
    const inputs = this.options.rules.map(() => h("input", { type: "checkbox", checked: true }));
    this.#readers.kept_rules = () => inputs.flatMap((input, index) => (input.checked ? [index] : []));
    return this.options.rules.map((name, index) => checkRow(inputs[index], `Apply ${name}`, "", "--rules"));
  }

  /** One box for each size that the file leaves open. Sizes of one name are typed once. */
  pins() {
    const open = page.about.inputs.filter((input) => input.dynamic || input.pinned);
    const all = [];
    const rows = open.map(({ name, dims, pinned }) => {
      if (!Object.keys(this.options.input_shape).length) pinned = null; // after a reset
      const cells = (dims ?? ["1, 3, 224, 224"]).map((dim, axis) => {
        const fixed = typeof dim === "number";
        const value = fixed ? dim : ((dims ? pinned?.[axis] : pinned?.join(", ")) ?? "");
        const cell = h("input", {
          value: value === -1 ? "" : value,
          placeholder: dim,
          title: dim,
          disabled: fixed,
          "aria-label": `${name}, axis ${axis}`,
        });
        cell.oninput = () =>
          all.forEach((other) => /^[a-z]/i.test(dim) && other.title === dim && (other.value = cell.value));
        return cell;
      });
      all.push(...cells);
      return { name, cells };
    });
    this.#readers.input_shape = () => Object.fromEntries(rows.filter(isPinned).map(sizesOf));
    if (!rows.length) return h("p.muted", "Every input of this model has fixed sizes.");
    return [
      h(
        "div.pins",
        rows.map(({ name, cells }) => h("div.pin", h("code", name), h("div.row", cells))),
      ),
      h("small", "All that follows from pinned sizes is folded. An empty box stays dynamic."),
    ];
  }

  #labelled(control, label, hint) {
    this.#readers[control.name] = () => control.value.trim() || null;
    return h(
      "label.field",
      { title: flagOf(control.name) },
      h("span", label),
      control,
      hint && h("small", hint),
    );
  }
}

const checkRow = (input, label, hint, title) =>
  h("label.check", { title }, input, h("span", label), hint && h("small", hint));

const isPinned = ({ cells }) => cells.some((cell) => !cell.disabled && cell.value.trim());

const sizesOf = ({ name, cells }) => [name, cells.map((cell) => cell.value.trim() || -1).join(",")];

// The step in words: what happened, to which nodes, and by which rule.

import { button, dialog, fill, growing, h, prose } from "passlens/dom";
import { count } from "passlens/format";
import { page } from "passlens/page";
import { onlyFor, OWN } from "passlens/run-kinds";
import { isTranspose } from "passlens/trace";
import { editActions } from "passlens/ui/edit-list";
import { effectBadges } from "passlens/ui/effects";
import { addBreakpoint } from "passlens/ui/playing";
import { rangeCard } from "passlens/ui/range-card";
import { addTab } from "passlens/ui/slots";
import { startCard } from "passlens/ui/start-card";
import { detailSections } from "passlens/ui/step-details";

const LISTED = 6;

export function mountStepCard(stage) {
  const tab = addTab({ id: "step", title: "Step", order: 0, onShow: () => page.about && draw() });
  const card = () => (page.isRange ? rangeCard(page.change) : page.step ? stepCard(page.change, stage) : startCard());
  const draw = () => {
    page.light("range", []);
    if (tab.shown) fill(tab.body, card());
  };
  page.on("run", draw);
  page.on("place", () => page.isRange || draw());
  page.on("step", ({ isSameChange }) => (isSameChange && page.isRange) || draw());
  page.on("finished notices", () => page.step === 0 && draw());
  page.on("finished", () => (page.isRange || page.target) && draw());
}

function stepCard(step, stage) {
  const changed = new Set([...step.removed, ...step.edited]);
  const nodeList = nodeLists(stage.places.length > 1 ? stage.scene.boxes : []);
  const lists = [
    nodeList("Removed", "−", "bad", step.removed),
    nodeList("Added", "+", "good", step.added),
    !step.details.operators && nodeList("Edited", "~", "warn", step.edited),
    !step.details.operators &&
      nodeList(
        step.onlyConstants ? "Readers" : "Also matched",
        "",
        "info",
        step.matched.filter((key) => !changed.has(key)),
      ),
  ];
  return [
    h("div.eyebrow", `Step ${count(step.index)} · ${step.pass}`),
    h("p#step-summary", prose(step.summary)),
    h("div#step-effects.chips", effectBadges(step)),
    step.onlyConstants &&
      step.rule !== "change_opset" &&
      h("p.muted", "Only constants changed. They are drawn inside the nodes that read them."),
    detailSections(step),
    step.details.edits && editActions(step),
    lists,
    ruleSection(step),
  ];
}

/** The nodes in these boxes come first, and among equals the Transposes, which are what people look for. */
function nodeLists(boxes) {
  const drawn = new Set(boxes.map((box) => box.node?.key));
  const worth = (node) => 2 * drawn.has(node.key) + isTranspose(node);
  return (title, sign, tone, keys) => {
    if (!keys.length) return null;
    const nodes = keys.map((key) => page.trace.nodeAt(key, page.step) ?? { key, rank: 0 });
    nodes.sort((a, b) => worth(b) - worth(a) || a.rank - b.rank);
    const list = growing(h("div.chips"), nodes, ({ key }) => page.nodeLink(key, tone), LISTED);
    return h(
      "section",
      h("h3", sign && h(`span.sign.${tone}`, sign), title, h("span.count", count(keys.length))),
      list,
    );
  };
}

const ruleSection = onlyFor(OWN, (step) => {
  const about = page.trace.rules.get(step.rule);
  const { skip_step: steps, skip_rule: rules } = page.options;
  const skipStep = () => page.rerun({ skip_step: [...steps, step.ordinal] }, { step: step.index - 1 });
  const skipRule = () => page.rerun({ skip_rule: [...rules, step.rule] });
  const maySkip = !page.offline && !step.details.edits;
  const place = about && `${about.file}${about.line ? `:${about.line}` : ""}`;
  const showSource = () =>
    dialog(step.rule, h("p.muted.mono", place), h("pre.source", about.source)).classList.add("broad");
  return h(
    "section.rule",
    h("h3", "Rule"),
    h(
      "div.row",
      h("code", step.rule),
      about?.source && button("source", showSource, { id: "rule-source", kind: "link", title: place }),
    ),
    about && h("p.muted", prose(about.description)),
    h(
      "div.row.actions",
      maySkip &&
        button("Skip step", skipStep, { id: "skip-step", title: "Run again without this one step" }),
      maySkip &&
        button("Skip rule", skipRule, { id: "skip-rule", title: "Run again without this rule" }),
      button("Break on rule", () => addBreakpoint(step.rule), {
        id: "break-on-rule",
        title: "Stop playing at each step of this rule",
      }),
    ),
  );
});

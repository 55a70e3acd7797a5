// The step in words: what happened, to which nodes, and by which rule.

import { button, dialog, fill, growing, h, prose } from "passlens/dom";
import { bytes, count, plural, signed } from "passlens/format";
import { closeUp } from "passlens/graph/close-up";
import { page } from "passlens/page";
import { isTranspose } from "passlens/trace";
import { addBreakpoint } from "passlens/ui/playing";
import { noticeList } from "passlens/ui/remarks";
import { addTab } from "passlens/ui/slots";
import { detailSections } from "passlens/ui/step-details";

const LISTED = 6;

export function mountStepCard(stage) {
  const tab = addTab({ id: "step", title: "Step", order: 0, onShow: () => page.about && draw() });
  const draw = () =>
    tab.shown && fill(tab.body, page.step ? stepCard(page.trace.steps[page.step], stage) : startCard());
  page.on("run step isolated", draw);
  page.on("finished notices", () => page.step === 0 && draw());
}

function startCard() {
  const { lesson, opset, producer, comparison } = page.about;
  const [nodes, transposes, moved] = page.totals[0];
  const facts = `${plural(nodes, "node")}${transposes ? `, and ${plural(transposes, "Transpose")} among them moving ${bytes(moved)}` : ""}.`;
  const outcome = comparison ? "The two models are the same." : "The passes found nothing to change.";
  const begin = page.last > 0 || !page.finished;
  return [
    h("div.eyebrow", comparison ? "The first model" : "The model as loaded"),
    h("p#step-summary", prose(facts)),
    lesson && h("p", prose(lesson)),
    h("p.muted", [`Opset ${opset}`, producer].filter(Boolean).join(" · ")),
    begin
      ? h(
          "div.row",
          button("First step", () => page.goTo(1), { kind: "primary" }),
          h("span.muted", "or press ", h("kbd", "→")),
        )
      : h("p", outcome),
    noticeList(),
  ];
}

function stepCard(step, stage) {
  const changed = new Set([...step.removed, ...step.edited]);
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
  const isScattered = !stage.showsWholeStep && !step.onlyConstants;
  const picture = isScattered && closeUp(page.trace, step.index, page.span);
  const tour = [
    button("Next changes", () => stage.showMoreChanges(), {
      id: "more-changes",
      title: "Move on to the changes further down (N)",
    }),
    !stage.isolated &&
      button("Isolate", () => stage.setIsolated(true), { title: "Draw only what each step touches (I)" }),
    !stage.isolated &&
      stage.folding.hasGroups &&
      button("Fold", () => stage.setFolded(true), { title: "See the step on the folded graph" }),
  ];
  return [
    h("div.eyebrow", `Step ${count(step.index)} · ${step.pass}`),
    h("p#step-summary", prose(step.summary)),
    effects(step),
    step.onlyConstants &&
      h("p.muted", "Only constants changed. They are drawn inside the nodes that read them."),
    picture && h("div#close-up", picture),
    isScattered && h("div.row.actions", tour),
    detailSections(step),
    lists,
    !page.comparison && ruleSection(step),
  ];
}

function effects({ index }) {
  const [nodes, transposes, moved] = page.totals[index].map(
    (figure, column) => figure - page.totals[index - 1][column],
  );
  const effect = (change, text) => change !== 0 && h(`span.badge.${change < 0 ? "good" : "warn"}`, text);
  const counted = (change, noun) =>
    effect(change, `${signed(change)} ${noun}${Math.abs(change) === 1 ? "" : "s"}`);
  const size = `${moved < 0 ? "−" : "+"}${bytes(Math.abs(moved))} moved`;
  return h(
    "div#step-effects.chips",
    counted(transposes, "Transpose"),
    effect(moved, size),
    counted(nodes, "node"),
  );
}

/** Transposes come first, since they are what people look for. */
function nodeList(title, sign, tone, keys) {
  if (!keys.length) return null;
  const rank = (key) => Number(isTranspose(page.trace.nodeAt(key, page.step) ?? {}));
  const sorted = keys.toSorted((a, b) => rank(b) - rank(a));
  const list = growing(h("div.chips"), sorted, (key) => page.nodeLink(key, tone), LISTED);
  return h(
    "section",
    h("h3", sign && h(`span.sign.${tone}`, sign), title, h("span.count", count(keys.length))),
    list,
  );
}

function ruleSection(step) {
  const about = page.trace.rules.get(step.rule);
  const { skip_step: steps, skip_rule: rules } = page.options;
  const skipStep = () => page.rerun({ skip_step: [...steps, step.ordinal] }, { step: step.index - 1 });
  const skipRule = () => page.rerun({ skip_rule: [...rules, step.rule] });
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
      !page.offline &&
        button("Skip step", skipStep, { id: "skip-step", title: "Run again without this one step" }),
      !page.offline &&
        button("Skip rule", skipRule, { id: "skip-rule", title: "Run again without this rule" }),
      button("Break on rule", () => addBreakpoint(step.rule), {
        id: "break-on-rule",
        title: "Stop playing at each step of this rule",
      }),
    ),
  );
}

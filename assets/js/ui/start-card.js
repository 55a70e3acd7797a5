// The first card: what the run achieved, and where to look first.

import { button, h, prose } from "passlens/dom";
import { bytes, plural } from "passlens/format";
import { page } from "passlens/page";
import { onlyFor, OWN, runKind } from "passlens/run-kinds";
import { isLiteRT } from "passlens/target/deployment";
import { editList } from "passlens/ui/edit-list";
import { differences, effectBadges, outcome, stepButton } from "passlens/ui/effects";
import { leaps } from "passlens/ui/leaps";
import { noticeList } from "passlens/ui/remarks";

/** @typedef {import("passlens/range").Step} Step */

const OFFERED = 3;
const CPU_WEIGHT = 10; // a trip to the CPU outweighs any Transpose

export function startCard() {
  const { lesson, opset, producer } = /** @type {any} */ (page.about);
  const { isRated, firstModel, noSteps } = runKind();
  const hasResult = page.finished && page.last > 0 && isRated;
  const whole = { from: 0, index: page.last };
  const best = hasResult ? bestSteps() : [];
  const summary = hasResult ? `In ${plural(page.last, "step")}, the run ${outcome(whole)}.` : asLoaded();
  const begin = h(
    "div.row",
    button("First step", () => page.goTo(1), { kind: "primary" }),
    page.last > 1 && button("All as one change", leaps.wholeRun),
  );
  return [
    h("div.eyebrow", firstModel),
    h("p#step-summary", prose(summary)),
    hasResult && h("div.chips", effectBadges(whole)),
    lesson && h("p", prose(lesson)),
    targetNote(),
    page.last > 0 || !page.finished ? begin : h("p", noSteps),
    editList(),
    best.length > 0 &&
      h(
        "section#best-steps",
        h("h3", "Gained most"),
        h(
          "div.list",
          best.map((step) => stepButton(step, h("span.chips", effectBadges(step)))),
        ),
      ),
    h("p.muted", [`Opset ${opset}`, producer].filter(Boolean).join(" · ")),
    noticeList(),
  ];
}

const targetNote = onlyFor(OWN, () => {
  const { target } = page.options;
  const counted = isLiteRT()
    ? "what XNNPACK will take. The last picture is the TFLite file."
    : "Transposes as its compiler will leave them, not as the file has them.";
  const text = target
    ? `The steps count the forecast for ${target}: ${counted}`
    : "No target is chosen. An NPU needs one, since its compiler lays the model out anew.";
  return h("p#target-note.muted", text);
});

function asLoaded() {
  const [nodes, transposes, moved] = page.totals[0];
  const where = page.target ? "on the target" : "among them";
  const among = `, and ${plural(transposes, "Transpose")} ${where} moving ${bytes(moved)}`;
  return `${plural(nodes, "node")}${transposes ? among : ""}.`;
}

/** By the share of the Transposes, and of their bytes, that a step removes; then by nodes. */
function bestSteps() {
  /** @type {Step[]} */
  const steps = page.trace.steps.slice(1);
  /** @param {number} column With a target, a figure can start at 0 and rise on the way. */
  const peak = (column) => page.totals.reduce((most, row) => Math.max(most, row[column] ?? 0), 1);
  const [allTransposes, allMoved, allOnCpu] = [1, 2, 3].map(peak);
  return steps
    .map((step) => {
      const [nodes, transposes, moved, onCpu = 0] = differences(step);
      const trips = (onCpu / allOnCpu) * CPU_WEIGHT;
      return { step, nodes, change: trips + transposes / allTransposes + moved / allMoved };
    })
    .filter(({ change, nodes }) => (change || nodes) < 0)
    .sort((a, b) => a.change - b.change || a.nodes - b.nodes)
    .slice(0, OFFERED)
    .map(({ step }) => step);
}

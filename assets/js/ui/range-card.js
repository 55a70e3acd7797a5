// A range in words: what it achieves, by which rules, and which operators come and go.

import { button, fill, growing, h, icon, prose } from "passlens/dom";
import { count, plural } from "passlens/format";
import { keysOf } from "passlens/graph/focus";
import { page } from "passlens/page";
import { runKind } from "passlens/run-kinds";
import { differences, effectBadges, outcome, stepButton, transposeChange } from "passlens/ui/effects";
import { passStretches } from "passlens/ui/step-query";

/** @typedef {import("passlens/range").Change} Change */
/** @typedef {import("passlens/range").Step} Step */
/** @typedef {import("passlens/ui/time-scale").Stretch} Stretch */

const LISTED = 6;
const RULES_AT_FIRST = 8;

/** @param {Change} range */
export function rangeCard(range) {
  /** @type {Step[]} */
  const steps = page.trace.steps.slice(range.from + 1, range.index + 1);
  /** @type {Stretch[]} */
  const rounds = passStretches().filter(({ pass }) => pass === steps[0].pass);
  const round = rounds.find(({ first, last }) => page.shows(first, last));
  const isAllRounds = steps.length < page.last && page.shows(rounds[0].first, rounds[rounds.length - 1].last);
  const begin = button("Step through", () => page.goTo(range.from + 1), { kind: "primary" });
  // The totals count Constant nodes, which have no box and so no key.
  const constants = differences(range)[0] - range.added.length + range.removed.length;
  return [
    endsForm(range),
    h("p#step-summary", prose(`${subject(steps, rounds, round)} ${outcome(range)}.`)),
    h("div#step-effects.chips", effectBadges(range)),
    rounds.length > 1 && (round || isAllRounds) && roundChoices(rounds, steps),
    h("div.row.actions", Object.assign(begin, { id: "step-through" })),
    h("section#range-rules", h("h3", "By rule"), byRule(range, steps)),
    byOperator("Removed", "−", "bad", range.removed, Math.max(-constants, 0)),
    byOperator("Added", "+", "good", range.added, Math.max(constants, 0)),
    byOperator("Edited", "~", "warn", range.edited),
  ];
}

/**
 * @param {Step[]} steps
 * @param {Stretch[]} rounds Of the pass of the first step.
 * @param {Stretch} [round] The one that the steps make up.
 */
function subject(steps, rounds, round) {
  const [{ pass, rule }] = steps;
  if (steps.length === page.last) return runKind().allSteps;
  if (round) return rounds.length > 1 ? `Round ${round.round} of the ${pass} pass` : `The ${pass} pass`;
  if (steps.every((step) => step.rule === rule)) return `\`${rule}\` × ${count(steps.length)}`;
  if (steps[steps.length - 1].rule === rule) return `The range from the first \`${rule}\` to the last`;
  return `This range of ${plural(steps.length, "step")}`;
}

/** @param {Change} range */
function endsForm({ from, index }) {
  /** @type {(id: string, value: number, ariaLabel: string) => HTMLInputElement} */
  const field = (id, value, ariaLabel) =>
    h("input", { id, type: "number", min: 1, max: page.last, required: true, value, ariaLabel });
  const fields = [field("range-first", from + 1, "First step"), field("range-last", index, "Last step")];
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const ends = fields.map((each) => each.valueAsNumber);
    page.showRange(Math.min(...ends), Math.max(...ends));
  };
  return h("form#range-ends.eyebrow", { onsubmit }, "Steps", fields[0], "to", fields[1], h("button.chip", "Show"));
}

/**
 * Other passes run between the rounds, and the range that holds all rounds holds their steps too.
 * @param {Stretch[]} rounds
 * @param {Step[]} steps
 */
function roundChoices(rounds, steps) {
  /** @type {(label: string, first: number, last: number) => HTMLElement} */
  const choice = (label, first, last) => {
    const element = button(label, () => page.showRange(first, last), { kind: "chip" });
    return Object.assign(element, { ariaPressed: page.shows(first, last) });
  };
  const others = steps.filter(({ pass }) => pass !== rounds[0].pass).length;
  return h(
    "section#rounds",
    h(
      "div.chips",
      choice(`All ${rounds.length} rounds`, rounds[0].first, rounds[rounds.length - 1].last),
      rounds.map(({ round, first, last }) => choice(`Round ${round}`, first, last)),
    ),
    others > 0 && h("small", `With ${plural(others, "step")} of other passes, which ran between them.`),
  );
}

/**
 * Lights some of a range's nodes, so that folded groups count them. One choice is lit at a time.
 * @param {HTMLElement} chooser
 * @param {{ label: string, keys: number[], list: HTMLElement, content: () => unknown }} part
 */
function toggle(chooser, { label, keys, list, content }) {
  const opens = chooser.ariaExpanded !== "true";
  for (const other of document.querySelectorAll("#step-panel [aria-expanded=true]")) other.ariaExpanded = "false";
  for (const other of document.querySelectorAll("#step-panel .chosen")) fill(other);
  chooser.ariaExpanded = String(opens);
  if (opens) fill(list, content());
  page.light("range", opens ? [{ keys, name: "chosen", tone: "accent", label, tag: "count" }] : []);
}

/**
 * The rules that remove most Transposes come first, and then the busiest.
 * @param {Change} range
 * @param {Step[]} steps
 */
function byRule(range, steps) {
  /** @param {Step[]} some */
  const gain = (some) => some.reduce((sum, { from, index }) => sum + page.totals[from][1] - page.totals[index][1], 0);
  const rules = [...Map.groupBy(steps, (step) => step.rule).values()];
  rules.sort((a, b) => gain(b) - gain(a) || b.length - a.length);
  /** @param {Step[]} repeats */
  const row = (repeats) => {
    const label = repeats[0].rule.replaceAll("_", " ");
    const list = h("div.chosen");
    const content = () => growing(h("div.list"), repeats, stepButton, LISTED);
    const choose = () => {
      const shown = new Set(keysOf(range));
      const keys = [...new Set(repeats.flatMap(keysOf))].filter((key) => shown.has(key));
      toggle(head, { label, keys, list, content });
    };
    const times = h("span.count", `× ${count(repeats.length)}`);
    const parts = [icon("next"), h("span.text", label), transposeChange(repeats), times];
    const head = Object.assign(button(parts, choose, { kind: "list-row rule-row" }), { ariaExpanded: false });
    return h("div", head, list);
  };
  return growing(h("div.list"), rules, row, RULES_AT_FIRST);
}

/**
 * Transposes come first, since they are what people look for.
 * @param {string} title
 * @param {string} sign
 * @param {string} tone
 * @param {number[]} all
 * @param {number} [constants] On balance.
 */
function byOperator(title, sign, tone, all, constants = 0) {
  if (!all.length && !constants) return null;
  const operators = [...Map.groupBy(all, (key) => page.trace.nodeAt(key, page.step).op)];
  operators.sort(([a, some], [b, more]) => +(b === "Transpose") - +(a === "Transpose") || more.length - some.length);
  const list = h("div.chosen");
  /** @param {[string, number[]]} operator */
  const chip = ([op, keys]) => {
    const label = `${title.toLowerCase()} ${op}`;
    const content = () => growing(h("div.chips"), keys, (/** @type {number} */ key) => page.nodeLink(key), LISTED);
    const choose = () => toggle(element, { label, keys, list, content });
    const element = button([h("b", op), `× ${count(keys.length)}`], choose, { kind: `chip ${tone}` });
    return Object.assign(element, { ariaExpanded: false });
  };
  return h(
    `section#range-${title.toLowerCase()}`,
    h("h3", h(`span.sign.${tone}`, sign), title, h("span.count", count(all.length + constants))),
    growing(h("div.chips"), operators, chip, LISTED),
    list,
    constants > 0 && h("small", `Among them ${plural(constants, "Constant node")}, drawn inside the nodes that read them.`),
  );
}

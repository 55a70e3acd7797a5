// The passes in the order they ran, each with its steps. Repeats of one rule fold into one row.

import { namingControls } from "passlens/control-names";
import { button, byId, fill, h, icon, reporting } from "passlens/dom";
import { count, plural } from "passlens/format";
import { tellingParts } from "passlens/names";
import { page } from "passlens/page";
import { runKind } from "passlens/run-kinds";
import { transposeChange } from "passlens/ui/effects";
import { addBreakpoint } from "passlens/ui/playing";
import { passStretches, setStepFilter, stepWords } from "passlens/ui/step-query";

const SHOWN_IN_ORDER = 14; // a pass with more steps lists them by rule
const FOLDED_FROM = 3;
const WINDOW = 12; // rows of one fold that are drawn at a time

const filter = h("input#filter", {
  type: "search",
  placeholder: "Rule, node or module",
  "aria-label": "Filter the steps",
  spellcheck: false,
  list: "step-words",
  autocomplete: "off",
});
const stop = button([icon("breakpoint"), "Break"], breakOnFilter, {
  id: "add-breakpoint",
  title: "Stop playing at these steps (Enter)",
});
const toggled = new Map(); // folds that the user opened or closed, by id
const windows = new Map(); // where the drawn rows of a fold start, by id
let sections = [];
let rows = new Map(); // by step
let drawnFor = "";

export function filterSteps(text) {
  filter.value = text;
  rebuild();
}

export function mountStepList() {
  const words = h("datalist#step-words");
  fill(byId("step-filter"), h("label.search", icon("search"), filter), stop, words);
  filter.oninput = () => {
    rebuild();
    page.emit("filter");
  };
  filter.addEventListener("keydown", (event) => event.key === "Enter" && breakOnFilter());
  filter.onfocus = () =>
    fill(
      words,
      stepWords().map((value) => h("option", { value })),
    );
  page.on("run", () => {
    toggled.clear();
    windows.clear();
    filter.value = "";
  });
  page.on("run steps", rebuild);
  page.on("step", follow);
}

function breakOnFilter() {
  if (!filter.value.trim()) return filter.focus();
  addBreakpoint(filter.value.trim());
  filterSteps("");
}

function rebuild() {
  stop.hidden = !filter.value.trim();
  const wanted = setStepFilter(filter.value);
  sections = passStretches().map((stretch) => {
    const steps = page.trace.steps.slice(stretch.first, stretch.last + 1).filter(wanted);
    return { ...stretch, id: `pass ${stretch.first}`, steps, folds: foldsOf(steps) };
  });
  draw();
}

function foldsOf(steps) {
  let runs = [...Map.groupBy(steps, (step) => step.rule).values()];
  if (steps.length <= SHOWN_IN_ORDER) {
    runs = [];
    for (const step of steps) {
      if (runs.at(-1)?.[0].rule === step.rule) runs.at(-1).push(step);
      else runs.push([step]);
    }
  }
  return runs
    .flatMap((run) => (run.length >= FOLDED_FROM ? [run] : run.map((step) => [step])))
    .sort((a, b) => a[0].index - b[0].index)
    .map((run) => ({ id: `rule ${run[0].index}`, steps: run }));
}

const holdsCurrent = ({ steps }) => steps.includes(page.change);

const isShown = ({ steps }) => steps.length > 0 && page.shows(steps[0].index, steps.at(-1).index);

const inRange = (steps) =>
  page.isRange && steps[0].index > page.from && steps.at(-1).index <= page.step ? " in-range" : "";

function isOpen(part) {
  const rowCount = sections.reduce((sum, section) => sum + section.folds.length, 0);
  return (
    toggled.get(part.id) ??
    (holdsCurrent(part) ||
      [part, ...(part.folds ?? [])].some(isShown) ||
      (part.folds !== undefined && (rowCount <= 16 || filter.value !== "")))
  );
}

const currentParts = () =>
  sections.filter(holdsCurrent).flatMap((section) => [section, ...section.folds.filter(holdsCurrent)]);

/** Most steps only move the mark. */
function follow() {
  if (page.isRange) {
    draw();
    return byId("step-list").querySelector("[aria-current], .in-range")?.scrollIntoView({ block: "nearest" });
  }
  const parts = currentParts().filter((part) => part.folds || part.steps.length > 1);
  for (const { id } of parts) if (toggled.get(id) === false) toggled.delete(id);
  if (!rows.has(page.step) || String(parts.map((part) => part.id)) !== drawnFor) {
    for (const { id } of parts) windows.delete(id);
    draw();
  }
  markCurrent()?.scrollIntoView({ block: "nearest" });
}

function markCurrent() {
  if (page.isRange) return;
  for (const [index, row] of rows)
    if (row.ariaCurrent || index === page.step) row.ariaCurrent = index === page.step ? "step" : null;
  return rows.get(page.step);
}

function draw() {
  rows = new Map();
  drawnFor = String(
    currentParts()
      .filter((part) => part.folds || part.steps.length > 1)
      .map((part) => part.id),
  );
  if (page.isRange) drawnFor = "a range";
  const start = button(
    [h("span.number", "0"), h("span.text", runKind().firstRow)],
    () => page.goTo(0),
    {
      kind: "step",
    },
  );
  rows.set(0, start);
  const shown = sections.filter((section) => section.steps.length);
  const idle = page.about.passes.filter(({ name }) => !sections.some((section) => section.pass === name));
  const nothing = filter.value && !shown.length && h("p.empty", "No step touches that.");
  fill(byId("step-list"), start, shown.map(sectionRows), nothing, !filter.value && idleRows(idle));
  markCurrent();
}

/** A click shows the part's steps as one change. A second one, or one on the arrow, only folds or opens it. */
function opener(part, kind, ...children) {
  const open = isOpen(part);
  const { id, steps } = part;
  const choose = ({ target }) => {
    if (isShown(part) || target.closest(".icon")) {
      toggled.set(id, !open);
      return draw();
    }
    toggled.delete(id);
    page.showRange(steps[0].index, steps.at(-1).index);
  };
  return button([icon(open ? "down" : "next"), children], choose, {
    kind: kind + inRange(steps),
    ariaExpanded: open,
    ariaCurrent: page.isRange && isShown(part) ? "true" : null,
  });
}

function sectionRows(section) {
  const { pass, round, steps, folds } = section;
  const title = h("span.text", pass, round > 1 && h("small", ` round ${round}`));
  const head = opener(section, "fold", title, transposeChange(steps), h("span.count", count(steps.length)));
  const description = page.about.passes.find(({ name }) => name === pass)?.description ?? pass;
  head.title = `${namingControls(description)} (${plural(steps.length, "step")})`;
  const control = round === 1 ? passSwitch(pass) : !page.offline && h("span.no-switch");
  return h("div.pass", h("div.pass-head", head, control), isOpen(section) && folds.map(foldRows));
}

/** A pass that the user switched off stays in view. Those that found no work share one line. */
function idleRows(passes) {
  const idle = passes.filter(({ on }) => on);
  const open = toggled.get("idle") ?? false;
  const toggle = () => {
    toggled.set("idle", !open);
    draw();
  };
  const text = `${idle.length} ${idle.length === 1 ? "pass" : "passes"} ${page.finished ? "did nothing" : "with no step yet"}`;
  const head = button([icon(open ? "down" : "next"), h("span.text", text)], toggle, {
    id: "idle-passes",
    kind: "fold",
    ariaExpanded: open,
    title: idle.map(({ name }) => name).join(", "),
  });
  return [
    passes.filter(({ on }) => !on).map(idleRow),
    idle.length > 0 && h("div.pass.idle", head, open && idle.map(idleRow)),
  ];
}

function idleRow({ name, description, on }) {
  const head = h(
    "div.fold",
    { title: namingControls(description) },
    h("span.icon"),
    h("span.text", name),
    h("span.count", on ? "" : "off"),
  );
  return h("div.pass.idle", h("div.pass-head", head, passSwitch(name)));
}

function passSwitch(name) {
  const { passes } = page.about;
  if (page.offline || !passes.some((pass) => pass.name === name)) return null;
  const checked = passes.some((pass) => pass.name === name && pass.on);
  const onchange = reporting(async ({ target }) => {
    const on = passes.filter((pass) => (pass.name === name ? !checked : pass.on)).map((pass) => pass.name);
    try {
      await page.rerun({ passes: on.length === passes.length ? null : on });
    } finally {
      target.checked = checked;
    }
  });
  const title = `Run again ${checked ? "without" : "with"} ${name}`;
  return h("input.switch", { type: "checkbox", value: name, checked, onchange, title, "aria-label": title });
}

function foldRows(fold) {
  const { id, steps } = fold;
  if (steps.length === 1) return stepRow(steps[0], ruleName(steps[0]));
  const head = opener(
    fold,
    "fold repeats",
    h("span.text", ruleName(steps[0])),
    h("span.count", `× ${count(steps.length)}`),
  );
  head.title = namingControls(page.trace.rules.get(steps[0].rule)?.description ?? "");
  if (!isOpen(fold)) return head;
  const place = Math.max(steps.indexOf(page.trace.steps[page.step]), 0);
  const first = windows.get(id) ?? place - (place % WINDOW);
  const mover = (by, left) => {
    const move = () => {
      windows.set(id, first + by);
      draw();
    };
    return left > 0 && button(`${count(left)} ${by < 0 ? "earlier" : "more"}…`, move, { kind: "step more" });
  };
  const listed = steps.slice(first, first + WINDOW);
  const shown = placesOf(listed).map((place, index) => stepRow(listed[index], place));
  return [
    head,
    h("div.repeated", mover(-WINDOW, first), shown, mover(WINDOW, steps.length - first - WINDOW)),
  ];
}

/** Repeats of a rule differ in where they apply: a node, over the parts of its path that the other rows lack. */
function placesOf(steps) {
  const labelOf = ({ onlyConstants, matched, added, index }) =>
    onlyConstants ? undefined : page.trace.nodeAt([...matched, ...added][0], index)?.label;
  const labels = steps.map(labelOf);
  const paths = labels.filter((label) => label?.includes("/"));
  const parts = new Map(tellingParts(paths).map((each, index) => [paths[index], each]));
  return labels.map((label, index) => {
    if (!parts.has(label)) return label ? h("span.name-end", h("bdi", label)) : steps[index].summary;
    const path = parts.get(label).filter(({ tells }, place, all) => tells && place < all.length - 1);
    return [
      h("span.name-end", h("bdi", parts.get(label).at(-1)?.part)),
      path.length > 0 && h("small.path", path.map(({ part }) => part).join("/")),
    ];
  });
}

const ruleName = (step) => step.rule.replaceAll("_", " ");

function stepRow(step, text) {
  const parts = [h("span.number", `${step.index}`), h("span.text", text), transposeChange([step])];
  const row = button(parts, () => page.goTo(step.index), { kind: `step${inRange([step])}`, title: step.summary });
  rows.set(step.index, row);
  return row;
}

// The Values tab: the range of each tensor, on the graph, in a list and in the panel of the selected node.

import { fill, growing, h, icon, prose } from "passlens/dom";
import { tail } from "passlens/format";
import { byWorst } from "passlens/graph/overlays";
import { page } from "passlens/page";
import { answerOf } from "passlens/polling";
import { OWN } from "passlens/run-kinds";
import { settings } from "passlens/settings";
import { inputsAt } from "passlens/trace";
import { control, segments } from "passlens/ui/controls";
import { inputsControl } from "passlens/ui/inputs";
import { addTab } from "passlens/ui/slots";
import { alongTheModel, histogram } from "passlens/values/charts";
import { showPictures } from "passlens/values/pictures";
import { isQuantity, LARGEST_FLOAT16, magnitude, marksOf, percent } from "passlens/values/rows";

/**
 * @typedef {import("passlens/values/rows").Row} Row
 * @typedef {import("passlens/values/rows").Values} Values
 * @typedef {object} State Replaced as a whole when other values are wanted.
 * @property {boolean} final Of the optimized model.
 * @property {boolean} [isAsked]
 * @property {Values} [values]
 * @property {Map<string, Row[]>} [byPlace] By the id of a value, or by the key of a function's call.
 * @property {"large" | "cancelled"} [idle]
 * @property {string} [problem]
 */

const ROWS_AT_FIRST = 30;
const IDLE = { large: "The model is large, so it runs only when you ask.", cancelled: "Cancelled." };

/** @type {{ loaded?: Values, final?: Values } | undefined} What a shared file holds, if it was asked to. */
const shared = settings.replies?.values;
/** @type {State} */
let state = { final: false };
/** @type {Row | undefined} Shown in the selected node's panel, if it is one of that node's. */
let picked;
let byMagnitude = false;

const filter = h("input#values-filter", { type: "search", placeholder: "Find a tensor", oninput: drawList });
const list = h("div#values-list.list");
const progress = h("progress#values-progress");
const tab = addTab({
  id: "values",
  title: "Values",
  order: 35,
  only: OWN,
  when: () => !page.offline || shared,
  onShow: () => (state.isAsked ? draw() : load(state.final, "open")),
  onHide: colourGraph,
});

page.on("run", () => {
  filter.value = "";
  forget(Boolean(shared && !shared.loaded));
});
page.on("recheck", (/** @type {object} */ changes) => "upload" in changes && forget(state.final, "start"));
page.on("theme", draw);
page.on("details", describe);
tab.on("finished", () => tab.shown && !state.isAsked && load(state.final, "open"));
tab.on("values-wanted", async (/** @type {boolean} */ final) => {
  const loading = load(final, "start");
  tab.show();
  await loading;
  const first = state.values?.findings[0][2];
  if (!state.values || typeof first !== "number") return;
  page.goTo(state.values.step, { view: "after" });
  pick(state.values.rows[first]);
});

/** @type {(final: boolean, action?: string) => void} */
function forget(final, action = "open") {
  state = { final };
  page.emit("values", false);
  if (tab.shown) load(final, action);
  else if (page.selected !== null) page.emit("select");
}

/** @type {(final: boolean, action: string) => Promise<void>} */
async function load(final, action) {
  /** @type {State} */
  const mine = (state = { final, isAsked: page.finished });
  progress.removeAttribute("value");
  draw();
  if (!page.finished) return;
  // Only the first request may start the work, or a cancel would be undone.
  const request = { final, action };
  const onProgress = (/** @type {number | null} */ share) => {
    request.action = "poll";
    if (share) progress.value = share;
  };
  try {
    const following = /** @type {any} */ ({ onProgress, isWanted: () => state === mine });
    const answer = shared?.[final ? "final" : "loaded"] ?? (await answerOf("values", request, following));
    if (answer?.rows) Object.assign(mine, { values: answer, byPlace: Map.groupBy(answer.rows, placeOf) });
    else mine.idle = answer?.idle;
  } catch (error) {
    mine.problem = /** @type {Error} */ (error).message;
  }
  if (state !== mine) return;
  if (mine.values) page.emit("values", true);
  draw();
}

/** @param {Row} row */
const placeOf = (row) => (row.value === null ? `call ${row.key}` : `${row.value}`);

/**
 * What a node computes, and with `operands` what it reads. A tensor that a step made has no row.
 * @type {(node: any, operands?: "weights" | "all") => Row[]}
 */
function rowsOf(node, operands) {
  /** @type {(values: any[]) => Row[]} */
  const rows = (values) => values.flatMap((value) => state.byPlace?.get(`${value?.id}`) ?? []);
  const read = operands ? rows(inputsAt(node, page.step)) : [];
  return [
    ...rows(node.outputs),
    ...(state.byPlace?.get(`call ${node.key}`) ?? []),
    ...new Set(read.filter((row) => operands === "all" || row.kind === "weight")),
  ];
}

/** @type {(text: string, tone: string, holds: (row: Row) => unknown) => import("passlens/graph/overlays").Overlay} */
const flag = (text, tone, holds) => ({
  markOf: (node) => (rowsOf(node, "weights").some(holds) ? 1 : undefined),
  paint(box, { sum }) {
    if (!box.classes.has("lit-bad")) box.classes.add(`lit-${tone}`);
    box.tags.push({ text: box.held ? `${text} × ${sum}` : text, tone });
  },
});

const FLAGS = [
  flag("overflow", "bad", (row) => row.mark === "overflow"),
  flag("NaN or ∞", "warn", (row) => (row.nan || row.inf) && row.mark !== "overflow"),
];

/**
 * The colours span the upper three quarters of this model's tensors, and end where float16 does.
 * @param {Values} values
 */
function heat({ rows }) {
  /** @param {Row[]} some */
  const decades = (some) => some.filter(isQuantity).map((row) => Math.log10(row.peak));
  const all = decades(rows).sort((a, b) => a - b);
  const worst = Math.min(Math.max(all.at(-1) ?? 0, -30), Math.log10(LARGEST_FLOAT16));
  const calm = Math.min(Math.max(all[all.length >> 2] ?? 0, worst - 6), worst - 0.5);
  /** @param {any} node */
  const markOf = (node) => {
    const own = decades(rowsOf(node));
    return own.length ? Math.max(...own) : undefined;
  };
  return byWorst(markOf, { label: "largest magnitude", calm, worst, text: (power) => magnitude(10 ** power) });
}

function colourGraph() {
  page.overlay("values", tab.shown && state.values ? [heat(state.values), ...FLAGS] : []);
  if (page.selected !== null) page.emit("select");
}

function draw() {
  if (!tab.shown) return;
  colourGraph();
  if (!page.finished) return fill(tab.body, h("p.empty", "The passes are still running."));
  fill(tab.body, settingsRow(), state.values ? findings(state.values) : waiting());
  drawList();
}

function settingsRow() {
  /** @param {boolean} final */
  const choice = (final) => ({
    id: `values-${final ? "final" : "loaded"}`,
    label: final ? "Optimized" : "As loaded",
    isOn: final === state.final,
    async choose() {
      await load(final, "start");
      if (state.values && state.final === final) page.goTo(state.values.step, { view: "after" });
    },
  });
  const hasBoth = page.offline ? shared?.loaded && shared.final : page.last > 0;
  return h(
    "div.row.spread.wrapping",
    hasBoth && segments([false, true].map(choice)),
    !page.offline && inputsControl("values-inputs"),
  );
}

function waiting() {
  const { idle, problem, final } = state;
  const start = control("Run the model", () => load(final, "start"), { id: "values-start" });
  if (problem) return [h("div#values-problem.notice.bad", prose(problem)), h("div.row", start)];
  if (idle) return [h("p#values-idle.muted", IDLE[idle]), h("div.row", start)];
  const cancel = control("Cancel", () => load(final, "cancel"), { id: "values-cancel" });
  return h("section", { role: "status" }, h("span.muted", "Running the model…"), h("div.row", progress, cancel));
}

/** @param {Values} values */
function findings({ rows, findings: found, heading, notes }) {
  /** @param {Values["findings"][0]} finding */
  const notice = ([tone, text, place]) =>
    place === null
      ? h(`div.notice.${tone}`, prose(text))
      : control(prose(text), () => pick(rows[place]), { kind: `notice ${tone}`, title: "Show it" });
  const chart = alongTheModel(rows, pick);
  return [
    h("div#values-findings.stack", found.map(notice)),
    chart && h("section", h("h3", "Largest magnitude along the model"), chart),
    h("section", h("label.search", icon("search"), filter), list),
    h("p#values-heading.muted", prose([heading, ...notes].join(" "))),
  ];
}

/** Marked tensors come first, in the order of computation, and then the others by their size. */
function drawList() {
  const wanted = filter.value.trim().toLowerCase();
  /** @param {Row} row */
  const textOf = (row) => `${row.name} ${page.trace.nodeAt(row.key, page.step)?.op ?? ""} ${row.kind} ${row.mark}`;
  /** @param {Row} row */
  const rank = (row) => (row.mark === "overflow" ? 3 : row.nan || row.inf ? 2 : isQuantity(row) ? 1 : 0);
  const rows = (state.values?.rows ?? [])
    .filter((row) => textOf(row).toLowerCase().includes(wanted))
    .sort((a, b) => rank(b) - rank(a) || (rank(a) === 1 ? b.peak - a.peak : 0));
  /** @param {Row} row */
  const line = (row) =>
    control(
      [h("span.mono.tensor-label", h("bdi", row.name)), h("span.range", rangeOf(row)), h("span.chips", marksOf(row))],
      () => pick(row),
      { kind: "list-row", title: row.name },
    );
  if (rows.length) growing(list, rows, line, ROWS_AT_FIRST);
  else fill(list, h("p.empty", "No tensor has that in its name."));
}

/** @param {Row} row */
const rangeOf = ({ min, max, nan, inf }) =>
  min === null ? (nan || inf ? "nothing finite" : "empty") : min === max ? magnitude(min) : `${magnitude(min)} to ${magnitude(max)}`;

/** @param {Row} row */
function pick(row) {
  picked = row;
  const key = row.key ?? page.trace.values.get(row.value)?.producer?.key;
  if (!state.values || !page.trace.versions.has(key)) return;
  // At another step the node may have other tensors.
  if (!rowsOf(page.trace.nodeAt(key, page.span[1]), "all").includes(row)) page.goTo(state.values.step, { view: "after" });
  page.visit(key);
}

/** @param {{ node: any, section: (title: string) => HTMLElement }} details */
function describe({ node, section }) {
  if (!state.values || !tab.isForRun) return;
  const rows = rowsOf(node, "all");
  if (!rows.length && !tab.shown) return;
  const whole = section("Values");
  if (tab.shown) whole.parentElement?.firstElementChild?.after(whole);
  const body = whole.appendChild(h("div#node-values.stack"));
  const results = rowsOf(node);
  const own = results.length || node.kind === "output" ? rows[0] : undefined;
  const other = state.final ? "As loaded" : "Optimized";
  /** @param {Row | undefined} row */
  const show = (row) => {
    /** @param {Row} each */
    const choice = (each) =>
      h("option", { selected: each === row }, `${results.includes(each) ? "gives" : "reads"} ${tail(each.name, 32)}`);
    const onchange = (/** @type {any} */ { target }) => {
      picked = rows[target.selectedIndex];
      fill(figures, tensorFigures(picked));
    };
    const figures = h("div.stack", row ? tensorFigures(row) : []);
    fill(
      body,
      !row && h("p.muted", `Its result was not seen in this run of the model. Try “${other}”.`),
      row && rows.length > 1 && h("select#values-tensor", { onchange, "aria-label": "Tensor" }, rows.map(choice)),
      figures,
    );
  };
  show(picked && rows.includes(picked) ? picked : own);
}

/** @param {Row} row */
function tensorFigures(row) {
  const plot = h("div", histogram(row, byMagnitude));
  const scales = ["Values", "Magnitudes"].map((label, place) => ({
    id: `histogram-${label.toLowerCase()}`,
    label,
    isOn: place > 0 === byMagnitude,
    choose() {
      byMagnitude = place > 0;
      fill(plot, histogram(row, byMagnitude));
    },
  }));
  const { values, final } = state;
  const pictures = () => values && showPictures(row.name, { final, row: values.rows.indexOf(row) }, values.samples);
  const isRounded = row.mark === "overflow" && row.type === "float16";
  return [
    h(
      "div.chips",
      h("b#values-range", rangeOf(row)),
      marksOf(row),
      isRounded && h("span.muted", `would reach ${magnitude(row.peak)}`),
      row.zeros > 0 && row.min !== row.max && h("span.muted", `${percent(row.zeros)} zeros`),
    ),
    row.min !== row.max && plot,
    h(
      "div.row.spread.actions",
      row.min !== row.max && segments(scales),
      row.image && !page.offline && control("Pictures", pictures, { id: "values-pictures" }),
    ),
  ];
}

// Where the numbers of two models part: those of a comparison, or the model as loaded and a later step.
// `page.emit("compare-numbers", step)` opens the tab for that step of our own run.

import { download, fill, h, prose, reporting, table, toast } from "passlens/dom";
import { plural } from "passlens/format";
import { byWorst } from "passlens/graph/overlays";
import { namer } from "passlens/names";
import { chart, decibels, drawChart, markPlace } from "passlens/numbers/chart";
import { page } from "passlens/page";
import { answerOf } from "passlens/polling";
import { FOREIGN, runKind } from "passlens/run-kinds";
import { control, segments } from "passlens/ui/controls";
import { inputsControl } from "passlens/ui/inputs";
import { addMenuItem, addTab } from "passlens/ui/slots";

/**
 * @typedef {import("passlens/numbers/chart").Row} Row
 * @typedef {object} Found
 * @property {boolean} [cancelled]
 * @property {string} headline
 * @property {string} method
 * @property {boolean} lossy Either model is quantized or in float16.
 * @property {Row[]} rows
 * @property {{ row: number, text: string } | null} first
 * @property {number[]} losers
 * @property {number[]} outputs
 */

const ALONE = "Alone, a layer gets the first model's tensors, so the error that it inherits does not count.";
const MOST_OUTPUTS = 5;
const COLOURINGS = { sqnr: "SQNR", sqnr_alone: "SQNR alone" };

/** @type {{ found?: Found, problem?: string } | null} Replaced by each new comparison. */
let work = null;
/** @type {number | null} The step that is compared with step 0, or null for the last. */
let step = null;
/** @type {keyof COLOURINGS} */
let colouring = "sqnr";
let top = 10;

const progress = h("span#numbers-progress");
const tab = addTab({ id: "numbers", title: "Numbers", order: 12, onDemand: true, onShow, onHide: colourGraph });

addMenuItem("Compare the numbers before and after", () => open(null));
page.on("compare-numbers", open);
page.on("run", () => {
  [work, step] = [null, null];
  colourGraph();
  tab.setHidden(true);
  tab.setHidden(page.offline || runKind() !== FOREIGN);
});
page.on("finished", () => tab.shown && onShow());
page.on("recheck", () => {
  work = null;
  if (tab.shown) onShow();
});
page.on("theme", draw);
page.on("select", () => markPlace(placeOf(page.selected)));
page.on("details", (/** @type {any} */ { key, section }) => {
  const row = work?.found?.rows[placeOf(key)];
  if (row) section("Against the other model").append(h("p", prose(`\`${row.a}\`: ${row.figures}.`)));
});

/** @param {number | null} key */
const placeOf = (key) => work?.found?.rows.findIndex((row) => key !== null && row.keys.includes(key)) ?? -1;

/** @param {Row} row */
const visit = ({ key, keys }) => (key ?? keys[0]) !== undefined && page.visit(key ?? keys[0]);

/** @param {number | null} wanted */
function open(wanted) {
  if (wanted !== step) [work, step] = [null, wanted];
  tab.setHidden(false);
  if (tab.shown) onShow();
  else tab.show();
}

function onShow() {
  if (!work && page.finished) start();
  else draw();
}

async function start() {
  /** @type {NonNullable<typeof work>} */
  const mine = (work = {});
  const onProgress = (/** @type {string | null} */ text) =>
    fill(progress, text ? `${text[0].toUpperCase()}${text.slice(1)}` : "Starting…");
  onProgress(null);
  draw();
  try {
    const { answer } = await page.post("numbers", { step: step ?? page.last });
    const following = /** @type {any} */ ({ onProgress, isWanted: () => work === mine });
    const found = answer ?? (await answerOf("numbers", {}, following));
    if (found?.cancelled) mine.problem = "";
    else mine.found = found;
  } catch (error) {
    mine.problem = `The models could not be compared: ${/** @type {Error} */ (error).message}.`;
  }
  if (work !== mine) return;
  draw();
  const { rows, first, losers, lossy } = mine.found ?? {};
  const key = rows?.[(lossy ? losers?.[0] : first?.row) ?? -1]?.key;
  if (tab.shown && key && page.selected === null) page.reveal([key]);
}

function draw() {
  colourGraph();
  if (!tab.shown) return;
  if (!work) return fill(tab.body, h("p.empty", "The passes are still running."));
  const { found, problem } = work;
  if (found) return drawFindings(found);
  if (problem === undefined) {
    const cancel = control("Cancel", () => page.post("stop-numbers"), { id: "numbers-cancel" });
    return fill(tab.body, h("div.row.spread", h("p.row.muted", h("span.spinner"), progress), cancel));
  }
  fill(
    tab.body,
    problem ? h("div.notice.bad", { role: "alert" }, prose(problem)) : h("p.muted", "The comparison was cancelled."),
    h("div.actions", control("Compare again", start, { id: "numbers-again", kind: "primary" })),
    inputs(),
  );
}

const inputs = () => h("div.row", h("span", "Inputs"), inputsControl("numbers-inputs"));

/** @type {(name: string, op: string) => string} */
const withoutOp = (name, op) => (op && name.endsWith(`/${op}`) && name.slice(0, -op.length - 1)) || name;

/** @param {Found} found */
function drawFindings(found) {
  const { rows, first, losers } = found;
  const outputs = found.outputs.map((place) => rows[place]).sort((a, b) => a.sqnr - b.sqnr);
  const nameOf = namer(rows.map((row) => withoutOp(row.layer || row.a, row.op)));
  /** @param {Row} row */
  const titled = ({ op, layer, a }) =>
    h("span.layer", { title: layer || a }, h("b", op || "Input"), " ", nameOf(withoutOp(layer || a, op)));
  /** @type {(id: string, title: string, row: Row, text: string) => HTMLElement} */
  const finding = (id, title, row, text) =>
    control([h("span.eyebrow", title), titled(row), h("small", prose(text))], () => visit(row), { id, kind: "finding" });
  const worst = losers[0] === first?.row ? undefined : rows[losers[0]];
  const which = step === null ? "the final model" : `step ${step}`;
  fill(
    tab.body,
    h("p#numbers-summary.lead", prose(found.headline)),
    runKind() !== FOREIGN && h("small.subtitle", `The model as loaded, against ${which}.`),
    first && finding("numbers-first", "First to differ", rows[first.row], fall(rows[first.row])),
    worst && finding("numbers-worst", "Loses most", worst, `${decibels(worst.sqnr_alone)} alone`),
    first && !found.lossy && h("small", prose(first.text)),
    chart,
    h("div.row", h("span.muted", "Colour by"), segments([colouringChoice("sqnr"), colouringChoice("sqnr_alone")])),
    losers.length > 1 && loserTable(losers.slice(0, top).map((place) => rows[place]), titled),
    exports(found),
    h(
      "section#numbers-outputs",
      h("h3", "Outputs"),
      outputs.slice(0, MOST_OUTPUTS).map((row) => h("p", prose(`\`${row.a}\`: ${row.figures}.`))),
      outputs.length > MOST_OUTPUTS && h("small", `And ${outputs.length - MOST_OUTPUTS} more, no worse.`),
    ),
    h("small", prose(found.method)),
    inputs(),
  );
  reporting(async () => {
    await drawChart(rows, losers.slice(0, top), visit);
    await markPlace(placeOf(page.selected));
  })();
}

/** @param {Row} row */
const fall = ({ before, sqnr }) => `${decibels(before)} → ${decibels(sqnr)}`;

/** @param {keyof COLOURINGS} name */
function colouringChoice(name) {
  const choose = () => {
    colouring = name;
    colourGraph();
  };
  return { id: `numbers-by-${name}`, label: COLOURINGS[name], isOn: colouring === name, choose };
}

/**
 * @param {Row[]} rows
 * @param {(row: Row) => HTMLElement} titled
 */
function loserTable(rows, titled) {
  /** @type {{ title: string, numeric?: boolean, value: (row: Row) => unknown, show: (row: Row) => unknown }[]} */
  const columns = [
    { title: "Layer", value: (row) => row.layer, show: titled },
    { title: "Alone", numeric: true, value: (row) => row.sqnr_alone, show: (row) => decibels(row.sqnr_alone) },
    { title: "In all", numeric: true, value: (row) => row.sqnr, show: (row) => decibels(row.sqnr) },
  ];
  return h("section#numbers-layers", h("h3", "Layers that lose most"), table(columns, rows, { onPick: visit }), h("small", ALONE));
}

/** @param {Found} found */
function exports({ losers, lossy }) {
  const save = async (/** @type {object} */ wish) => {
    const { name, text, caution } = await page.post("numbers-file", wish);
    const address = URL.createObjectURL(new Blob([text]));
    download(address, name);
    setTimeout(() => URL.revokeObjectURL(address), 60_000);
    if (caution) toast(caution);
  };
  const more = () => {
    top += 10;
    draw();
  };
  const title = `The nodes of the ${plural(Math.min(top, losers.length), "layer")} above, for onnxruntime's quantizer`;
  return h(
    "div.actions",
    control("Save CSV", () => save({}), { id: "numbers-csv", title: "All pairs of tensors" }),
    lossy && losers.length > 0 && control("Save nodes_to_exclude", () => save({ top }), { id: "numbers-exclude", title }),
    losers.length > top && control("More", more, { id: "numbers-more", kind: "quiet", title: "Ten more layers" }),
  );
}

function colourGraph() {
  const found = tab.shown ? work?.found : undefined;
  page.overlay("numbers", found ? [overlayOf(found)] : []);
  page.emit("numbers-coloured");
}

/** @param {Found} found */
function overlayOf(found) {
  // The worst come last, so that they win where several pairs share a node.
  const rows = found.rows.toSorted((a, b) => b[colouring] - a[colouring]);
  const marks = new Map(rows.flatMap((row) => row.keys.map((key) => [key, row[colouring]])));
  const lowest = Math.max(0, Math.floor(rows[rows.length - 1][colouring]));
  const calm = found.lossy ? lowest + 20 : 80;
  const scale = { label: COLOURINGS[colouring], calm, worst: Math.min(lowest, calm - 20), text: decibels };
  return byWorst((node) => marks.get(node.key), scale);
}

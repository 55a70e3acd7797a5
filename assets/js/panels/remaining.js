// The Transposes that remain: why each stays, and which option would remove it.

import { button, download, fill, h, icon, prose, reporting, table } from "passlens/dom";
import { bytes, count, plural, tail } from "passlens/format";
import { page } from "passlens/page";
import { answerOf } from "passlens/polling";
import { OWN } from "passlens/run-kinds";
import { cpuList, nodesOnCpu } from "passlens/target/cpu-list";
import { measuredAt } from "passlens/target/deployment";
import { originOf } from "passlens/target/measurement";
import { addTab } from "passlens/ui/slots";

const ROWS_AT_FIRST = 300;
const MOST_HOLDERS = 6;

let known = null; // rows, regions and trials of the finished run
let tried = "not yet"; // or "running", "failed" or "done"; trial runs start only when someone looks
let marks = []; // for each row in the table, the element that names the options that remove it

const trialsBox = h("section#trials");
const tab = addTab({
  id: "remaining",
  title: "Remaining",
  order: 20,
  only: OWN,
  onShow: () => draw(),
  onHide: putOut,
});

page.on("run", () => {
  [known, tried] = [null, "not yet"];
  tab.setCount(0);
  draw();
});
tab.on("finished", reporting(load));
page.on("measured", recount);
page.on("step", () => page.step === page.last || putOut());
page.on("details", ({ key, section }) => {
  const row = known?.rows.find((each) => each.key === key);
  if (row && row.perm !== "added") section("Why it stays").append(h("p", prose(row.reason)));
});

async function load() {
  known = await page.get("remaining");
  recount();
  if (known.rows.some((row) => row.key === page.selected)) page.select(page.selected);
}

function recount() {
  if (known) tab.setCount(known.rows.length + nodesOnCpu(page.last).length);
  draw();
}

function putOut() {
  page.light("remaining", []);
  tab.body.querySelector("tr.picked")?.classList.remove("picked");
}

function draw(limit = ROWS_AT_FIRST) {
  if (!tab.shown) return;
  if (!known) return fill(tab.body, h("p.empty", "The passes are still running."));
  const { rows } = known;
  const where = page.target ? ` on ${page.options.target}` : "";
  const origin = (measured) => h("small.origin", prose(`${originOf(measured)}.`));
  const onCpu = cpuList(page.last);
  onCpu?.firstChild.after(origin(Boolean(measuredAt(page.last))));
  if (!rows.length) return fill(tab.body, onCpu, h("p.empty", `No Transpose remains${where}.`), page.target && origin(false));
  marks = [];
  const moved = rows.reduce((sum, row) => sum + row.bytes, 0);
  // One line stands for a Transpose and its repeats in other layers.
  const lines = [...Map.groupBy(rows, (row) => row.kind).values()]
    .map((alike) => ({ ...alike[0], alike, bytes: alike.reduce((sum, row) => sum + row.bytes, 0) }))
    .sort((a, b) => b.bytes - a.bytes);
  const columns = [
    { title: "Transpose, and why it stays", value: (row) => row.label, show: describe },
    { title: "Moves", value: (row) => row.bytes, show: (row) => bytes(row.bytes), numeric: true },
  ];
  const csv = button([icon("download"), "CSV"], () => saveCsv(csv), {
    id: "remaining-csv",
    kind: "quiet",
    hidden: page.offline,
  });
  fill(
    tab.body,
    onCpu,
    h("div.row.spread", h("p.lead", prose(`${plural(rows.length, "Transpose")}${where}, moving ${bytes(moved)}`)), csv),
    origin(false),
    trialsBox,
    table(columns, lines.slice(0, limit), { onPick: (line) => pick(line, line) }),
    lines.length > limit && button(`Show all ${count(lines.length)}`, () => draw(Infinity)),
  );
  drawTrials();
  if (tried === "not yet" && !page.offline) reporting(tryOptions)();
}

function describe(row) {
  const cures = h("div.chips");
  marks.push([row.alike.map((each) => each.key), cures]);
  const name = h(
    "div.row",
    h("b.name", { title: row.label }, tail(row.label, 20)),
    row.alike.length > 1 && h("span.gain.times", `× ${count(row.alike.length)}`),
    h("span.mono.muted", row.perm),
  );
  return h(
    "div.why",
    name,
    h("p.reason", prose(row.reason)),
    cures,
    h("div.holders", { "data-key": row.key }),
  );
}

/** A holder is a key, or the name of an input or output, which a node may bear as well. */
function keysOf(holders) {
  const ends = new Map(
    [...page.trace.nodes.values()]
      .filter((node) => node.key < 0)
      .reverse()
      .map((node) => [node.label, node.key]),
  );
  return holders.map((each) => ends.get(each) ?? each).filter((key) => page.trace.versions.has(key));
}

/** `row` is the line itself, or one of its repeats. */
function pick(line, row) {
  const [above, below] = [keysOf(row.above), keysOf(row.below)];
  const side = (title, keys) =>
    keys.length > 0 &&
    h(
      "div.chips",
      h("small", title),
      keys.slice(0, MOST_HOLDERS).map((key) => page.nodeLink(key, "warn")),
    );
  const holders = tab.body.querySelector(`.holders[data-key="${line.key}"]`);
  holders.onclick = holders.onkeydown = (event) => event.target.closest("button") && event.stopPropagation();
  const repeat = (each, index) =>
    button(count(index + 1), () => pick(line, each), {
      kind: "chip",
      title: `${each.label}, moving ${bytes(each.bytes)}`,
      ariaPressed: each.key === row.key,
    });
  const repeats = line.alike.length > 1 && h("div.chips.repeat-choices", line.alike.map(repeat));
  fill(holders, repeats, repeats && h("small.mono", row.label), side("above", above), side("below", below));
  const reason = holders.parentElement.querySelector(".reason");
  fill(reason, prose(row.reason));
  page.goTo(page.last, { view: "after" });
  const lights = [
    { keys: known.regions[row.region], name: "region", tone: "info", label: "its region", tag: false },
    { keys: [...above, ...below], name: "blocker", tone: "warn", label: "holds it" },
    { keys: line.alike.map((each) => each.key), name: "remaining", tone: "accent", label: "stays" },
  ];
  page.light(
    "remaining",
    lights.filter((light) => light.keys.length),
  );
  page.reveal([row.key, ...above.slice(0, 1), ...below.slice(0, 1)]);
  page.reveal([row.key]); // where they do not all fit in the window, this is the one to see
}

async function tryOptions() {
  const show = (trials) => {
    known.trials = trials;
    drawTrials();
  };
  tried = "running";
  drawTrials();
  try {
    known.trials = await answerOf("trials", {}, { onProgress: show });
    tried = "done";
  } finally {
    if (tried === "running") tried = "failed";
    drawTrials();
  }
}

const optionName = (trial) => (trial.flag.startsWith("--input-shape") ? "--input-shape" : trial.flag);

function drawTrials() {
  const isCutShort = page.cancelled || page.options.stop_after === page.last;
  const helpful = known.trials.filter((trial) => trial.helps);
  const others = known.trials.filter((trial) => !trial.helps);
  const offer = (trial) => {
    const apply =
      !page.offline &&
      button("Apply", () => page.rerun(trial.options, { step: Infinity }), {
        title: "Run again with this option",
      });
    const lines = [
      h("b", prose(optionName(trial))),
      h("div", prose(trial.outcome)),
      h("small.mono", trial.flag),
    ];
    return h("div.trial.notice.good", h("div", lines), apply);
  };
  fill(
    trialsBox,
    helpful.map(offer),
    others.length > 0 &&
      h(
        "small",
        others.map((trial) => h("div", prose(optionName(trial)), ": ", prose(trial.outcome))),
      ),
    isCutShort && h("small", "The run was cut short, so no option was tried."),
    tried === "running" && h("small.row", h("span.spinner"), "Trying other options…"),
  );
  trialsBox.hidden = !trialsBox.childElementCount;
  const removals = helpful.map((trial) => [trial, new Set(trial.removes)]);
  const isSettled = !isCutShort && (page.offline ? known.trials.length > 0 : tried === "done");
  for (const [alike, element] of marks) {
    const cures = removals
      .map(([trial, keys]) => [trial, alike.filter((key) => keys.has(key)).length])
      .filter(([, number]) => number);
    const some = (number) => (number < alike.length ? `${count(number)} ` : "");
    fill(
      element,
      cures.map(([trial, number]) => h("span.chip.good", prose(`${some(number)}gone with ${optionName(trial)}`))),
      isSettled && !cures.length && h("small", `No option that was tried removes ${alike.length > 1 ? "them" : "it"}.`),
    );
  }
}

async function saveCsv(opener) {
  opener.disabled = true; // the file names the options too, so it waits for the trial runs
  try {
    const url = URL.createObjectURL(new Blob([await answerOf("remaining-csv", {})], { type: "text/csv" }));
    download(url, `${page.about.name.replace(/\.onnx$/, "")}.remaining.csv`);
    setTimeout(() => URL.revokeObjectURL(url), 60_000);
  } finally {
    opener.disabled = false;
  }
}

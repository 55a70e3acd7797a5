// The badge that says whether the outputs stayed the same, its details, and the search for the step at fault.

import { namingControls } from "passlens/control-names";
import { button, fill, h, icon, prose, reporting } from "passlens/dom";
import { plural, tail } from "passlens/format";
import { page } from "passlens/page";
import { answerOf } from "passlens/polling";
import { OWN } from "passlens/run-kinds";
import { isLiteRT } from "passlens/target/deployment";
import { inputsControl, recheck } from "passlens/ui/inputs";
import { addTab, slot } from "passlens/ui/slots";
import { tensorPlots } from "passlens/ui/tensor-plot";

const runtimes = () => (isLiteRT() ? "onnxruntime and LiteRT" : "onnxruntime");

const LOOKS = {
  same: { tone: "good", symbol: "check", words: "Same outputs" },
  different: { tone: "bad", symbol: "close", words: "Outputs differ" },
  unknown: { tone: "warn", symbol: "warning", words: "Could not check" },
  waiting: { tone: "info", symbol: "play", words: "Check outputs" },
};
const MOST_OUTPUTS = 40;
const MOST_RUNS = 6;
const HEAD_START = 400; // ms that the first paint has the machine to itself

let check = {}; // verdict, culprit, and the step being tried; replaced as a whole by each new check

// The badge stands for this tab, so its handle shows only while it is open.
const tab = addTab({
  id: "outputs",
  title: "Outputs",
  order: 25,
  only: OWN,
  onDemand: true,
  onShow: drawDetails,
  onHide: () => tab.setHidden(true),
});
const badge = button("", onBadge, { id: "verify-badge", hidden: true });
const find = button("", findStep, {
  id: "find-step",
  hidden: true,
  title: "Bisect: find the first step that changes the outputs",
});
slot("badge").append(badge, find);

page.on("run", () => {
  check = {};
  draw();
});
tab.on("finished", () => start(HEAD_START));
tab.on("recheck", () => start());
page.on("theme", drawDetails);
page.on("bisect", reporting(findStep));

async function start(delay = 0, asked = false) {
  const mine = (check = {});
  draw();
  await new Promise((resolve) => setTimeout(resolve, page.offline ? 0 : delay));
  try {
    if (page.offline) Object.assign(mine, await page.get("checked"));
    else mine.verdict = await answerOf("verify", { asked }, { isWanted: () => check === mine });
  } catch (error) {
    mine.verdict = {
      status: "unknown",
      headline: `The check could not run: ${error.message}.`,
      outputs: [],
      runs: [],
      notes: [],
    };
  }
  if (check === mine) draw();
}

async function findStep() {
  const mine = check;
  if (!mine.culprit) {
    const onProgress = (step) => {
      mine.trying = step ?? page.last;
      drawBadge();
    };
    onProgress();
    try {
      mine.culprit = await answerOf("bisect", {}, { onProgress, isWanted: () => check === mine });
    } finally {
      mine.trying = undefined;
      drawBadge();
    }
  }
  if (check !== mine) return;
  if (mine.culprit.step) page.goTo(mine.culprit.step, { view: "changes" });
  openDetails();
}

function onBadge() {
  if (check.verdict?.status === "waiting") start(0, true);
  openDetails();
}

function openDetails() {
  tab.setHidden(false);
  if (tab.shown) drawDetails();
  else tab.show();
  tab.body.scrollTop = 0;
}

function draw() {
  page.emit("checked", check.verdict);
  drawBadge();
  drawDetails();
}

function drawBadge() {
  const { verdict, culprit, trying } = check;
  const look = LOOKS[verdict?.status];
  badge.hidden = !tab.isForRun || !page.finished || (page.offline && !verdict);
  const overflow = verdict?.status === "same" && verdict.overflow;
  badge.className = `badge ${overflow ? "warn" : (look?.tone ?? "")}`;
  badge.dataset.status = verdict?.status ?? "checking";
  const { tolerance, inputs } = page.about.check;
  const isWithin = tolerance !== null && verdict?.status === "same";
  const isUnproven = verdict?.status === "unknown" && verdict.outputs.length > 0; // it ran, and proves nothing
  const words = isWithin ? `Same within ${exactly(tolerance)}` : isUnproven ? "Not proven" : look?.words;
  badge.title = [
    namingControls(verdict?.headline.replaceAll("`", "") ?? `Both models are running in ${runtimes()}.`),
    verdict?.overflow?.sentence.replaceAll("`", ""),
    tolerance !== null && `Tolerance: ${exactly(tolerance)}.`,
    inputs && `Inputs: ${inputs}.`,
  ]
    .filter(Boolean)
    .join(" ");
  if (overflow) fill(badge, icon("warning"), `${lastNames(overflow.node ?? overflow.tensor)} overflows`);
  else fill(badge, look ? [icon(look.symbol), words] : [h("span.spinner"), "Checking outputs"]);
  find.hidden = !verdict?.bisectable || (page.offline && !culprit);
  find.disabled = trying !== undefined;
  fill(
    find,
    find.disabled
      ? [h("span.spinner"), `Step ${trying}?`]
      : culprit?.step
        ? `Step ${culprit.step}`
        : "Find the step",
  );
}

const lastNames = (path) => tail(path.split("/").slice(-2).join("/"), 16);

function drawDetails() {
  if (!tab.shown) return;
  const { verdict, culprit } = check;
  if (!page.finished) return fill(tab.body, h("p.empty", "The passes are still running."));
  if (verdict?.status === "waiting")
    return fill(tab.body, h("p", verdict.headline), h("div.row", button("Check now", onBadge)));
  if (!verdict)
    return fill(tab.body, h("p.row.muted", h("span.spinner"), `Running both models in ${runtimes()}…`));
  fill(
    tab.body,
    culprit && culpritCard(culprit),
    h(`div#verdict.notice.${LOOKS[verdict.status].tone}`, prose(verdict.headline)),
    verdict.overflow && overflowCard(verdict.overflow),
    verdict.outputs.length > 0 && outputTable(verdict.outputs),
    verdict.runs.length > 0 &&
      h(
        "section",
        h("h3", "Inputs of each run"),
        h(
          "ol.runs",
          verdict.runs.slice(0, MOST_RUNS).map((run) => h("li", prose(run))),
        ),
        verdict.runs.length > MOST_RUNS && h("small", `And ${verdict.runs.length - MOST_RUNS} more.`),
      ),
    verdict.notes.map((note) => h("p.muted", prose(note))),
    !page.offline && settingsForm(),
  );
}

function overflowCard({ sentence, key }) {
  const showValues = () => page.emit("values-wanted", page.last > 0);
  return h(
    "section#overflow",
    h("div.notice.warn", prose(sentence)),
    h(
      "div.actions",
      key !== null && page.nodeLink(key),
      !page.offline && button("Show the values", showValues, { id: "show-values" }),
    ),
  );
}

function culpritCard({ step, ordinal, rule, summary, runs, text, plot }) {
  if (!step) return h("div.notice.warn", prose(text));
  const { skip_step: steps, skip_rule: rules } = page.options;
  const skipStep = () => page.rerun({ skip_step: [...steps, ordinal] }, { step: step - 1 });
  const skipRule = () => page.rerun({ skip_rule: [...rules, rule] });
  return [
    h(
      "section#culprit",
      h("div.eyebrow", `Found in ${plural(runs, "run")}`),
      h("p.lead", `Step ${step} is the first to change the outputs, by the rule `, h("code", rule), "."),
      h("p.muted", prose(summary)),
      h("p", prose(text)),
      !page.offline &&
        h(
          "div.actions",
          button("Skip this step", skipStep),
          button("Skip its rule", skipRule, { id: "skip-culprit" }),
        ),
    ),
    plot && tensorPlots(plot),
  ];
}

const figure = (number) =>
  number === null
    ? "–"
    : number > 0 && number < 0.01
      ? number.toExponential(1).replace(".0e", "e")
      : `${+number.toPrecision(2)}`;

const exactly = (number) => (number > 0 && number < 0.01 ? number.toExponential() : `${number}`);

function outputTable(outputs) {
  const failedFirst = outputs.toSorted((a, b) => (a.status === "same") - (b.status === "same"));
  const row = ({ name, status, error, tolerance, note }) => {
    const { tone, symbol } = LOOKS[status];
    return h(
      "tr",
      h(
        "td",
        h(`div.output.${tone}`, { title: status }, icon(symbol), h("span.mono", name)),
        note && h("small", note),
      ),
      h("td.numeric", figure(error)),
      h("td.numeric.muted", figure(tolerance)),
    );
  };
  return h(
    "section",
    h(
      "table#output-errors",
      h("thead", h("tr", h("th", "Output"), h("th.numeric", "Error"), h("th.numeric", "Allowed"))),
      h("tbody", failedFirst.slice(0, MOST_OUTPUTS).map(row)),
    ),
    outputs.length > MOST_OUTPUTS && h("small", `And ${outputs.length - MOST_OUTPUTS} more.`),
    h("small", "An error is the largest difference, as a share of the output's largest magnitude."),
  );
}

function settingsForm() {
  const settings = page.about.check;
  const tolerance = h("input#tolerance", {
    type: "number",
    min: 0,
    step: "any",
    placeholder: "by type",
    value: settings.tolerance ?? "",
  });
  const onsubmit = reporting((event) => {
    event.preventDefault();
    return recheck({ tolerance: tolerance.value === "" ? null : tolerance.valueAsNumber });
  });
  return h(
    "form.check-settings",
    { onsubmit },
    h("h3", "Check again"),
    h("label", { htmlFor: "tolerance" }, "Tolerance"),
    h("div.row", tolerance, h("button#check-again", "Check")),
    h("span", "Inputs"),
    inputsControl("inputs-file"),
  );
}

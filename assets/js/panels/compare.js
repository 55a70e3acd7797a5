// Compares the open model with another. The differences are steps; this tab sums them up and lights them all.

import { button, fill, growing, h, prose, reporting } from "passlens/dom";
import { count } from "passlens/format";
import { page } from "passlens/page";
import { FOREIGN } from "passlens/run-kinds";
import { chooseModel } from "passlens/ui/opening";
import { addMenuItem, addTab } from "passlens/ui/slots";

const ROWS_AT_ONCE = 30;

let known = null; // the server's overview, and the keys of all removed, added and changed nodes

const here = h("p#difference-here.card");
const tab = addTab({ id: "differences", title: "Differences", order: 10, only: FOREIGN });
tab.setHidden(true);
addMenuItem("Compare with another model…", compare);

page.on("run", () => {
  known = null;
  fill(tab.body);
});
tab.on("finished", reporting(load));
page.on("step", () => {
  light();
  describeStep();
});
page.on("numbers-coloured", light);
page.on("details", ({ key, section }) => {
  const change = known?.changed.find((each) => each.key === key);
  if (change) section("In the second model").append(...change.edits.map((edit) => h("p", prose(edit))));
});

function compare() {
  if (tab.isForRun)
    throw new Error("this is a comparison already; open the first of the two models again");
  chooseModel(`Compare ${page.about.name} with`, async (choice) =>
    page.openRun((await page.post("compare", choice)).run),
  );
}

async function load() {
  const [removed, added] = ["removed", "added"].map((kind) => page.trace.steps.flatMap((step) => step[kind]));
  known = { ...(await page.get("differences")), removed, added };
  draw();
  describeStep();
  if (!page.step) tab.show();
  light();
  if (!page.step && page.last) page.reveal(page.trace.steps[1].matched);
}

/** At either end all differences are lit. In between, the step's own colours speak. */
function light() {
  const atAnEnd = page.step === 0 || (page.step === page.last && page.view === "after");
  if (!known || !atAnEnd || page.overlays.has("numbers")) return page.light("differences", []);
  page.light("differences", [
    page.step === 0
      ? { keys: known.removed, name: "only-first", tone: "bad", label: "removed" }
      : { keys: known.added, name: "only-second", tone: "good", label: "added" },
    { keys: known.changed.map((change) => change.key), name: "differs", tone: "warn", label: "changed" },
  ]);
}

function describeStep() {
  here.hidden = !known || !page.step || page.isRange;
  if (!here.hidden)
    fill(here, h("b", `Step ${count(page.step)}. `), prose(page.trace.steps[page.step].summary));
}

function draw() {
  const { names, headline, model, removed, added, changed } = known;
  const ends = [
    button("First model", () => page.goTo(0), { id: "first-model" }),
    button("Second model", () => page.goTo(page.last, { view: "after" }), { id: "second-model" }),
    button("Step through", () => page.goTo(1, { view: "changes" }), { kind: "primary" }),
    !page.offline && button("Compare the numbers", () => page.emit("compare-numbers", null), { id: "compare-numbers" }),
  ];
  fill(
    tab.body,
    h("p#difference-summary.lead", headline),
    h("dl", h("dt", "First"), h("dd.mono", names[0]), h("dt", "Second"), h("dd.mono", names[1])),
    page.last > 0 && h("div.actions", ends),
    here,
    model.map((edit) => h("div.notice.warn", prose(`${edit[0].toUpperCase()}${edit.slice(1)}.`))),
    byOperator("Removed", "−", "bad", removed, (key) => page.nodeLink(key, "bad")),
    byOperator("Added", "+", "good", added, (key) => page.nodeLink(key, "good")),
    byOperator(
      "Changed",
      "~",
      "warn",
      changed.map((change) => change.key),
      changeRow,
    ),
  );
}

const changeRow = (key) =>
  h(
    "div.change",
    page.nodeLink(key, "warn"),
    known.changed.find((each) => each.key === key).edits.map((edit) => h("small", prose(edit))),
  );

function byOperator(title, sign, tone, keys, show) {
  if (!keys.length) return null;
  const groups = [...Map.groupBy(keys, (key) => page.trace.nodeAt(key, 0).op)].sort(
    (a, b) => b[1].length - a[1].length,
  );
  const group = ([op, members]) => {
    const list = growing(h("div.chips"), members, show, ROWS_AT_ONCE);
    return h(
      "details",
      { open: keys.length <= 4 },
      h("summary", op, h("span.count", count(members.length))),
      list,
    );
  };
  return h(
    "section",
    h("h3", h(`span.sign.${tone}`, sign), title, h("span.count", count(keys.length))),
    h("div", groups.map(group)),
  );
}

// The top of the page: which model is open, what the run gained, and how far the server is.

import { setStore } from "passlens/bridge";
import { button, byId, fill, h, icon, iconButton, menuItem, withMenu } from "passlens/dom";
import { editSteps } from "passlens/edits";
import { bytes, count } from "passlens/format";
import { page } from "passlens/page";
import { OWN, runKind, showFor } from "passlens/run-kinds";
import { countsCpu, fallback, measuredAt } from "passlens/target/deployment";
import { isMeasured, originOf } from "passlens/target/measurement";
import { toggleTheme } from "passlens/theme";
import { showKeys } from "passlens/ui/keys";
import { acceptDrops, chooseModel, filePicker, openFiles, openModel, sampleItems } from "passlens/ui/opening";
import { menuItems, slot } from "passlens/ui/slots";

export function mountHeader() {
  const name = h("span.name");
  const picker = filePicker(openFiles);
  const model = page.offline
    ? h("div#model", name)
    : withMenu(button([name, icon("down")], null, { id: "model" }), modelMenu);
  const changed = h("span.count");
  const options = button([icon("options"), "Options", changed], showOptions, {
    id: "options",
    kind: "quiet",
  });
  showFor(OWN, options);
  slot("model").append(model);
  if (!page.offline) {
    const open = button([icon("folder"), "Open"], chooseAndOpen, { id: "open", kind: "quiet" });
    slot("model").append(h("div#upload", open, picker), options);
    acceptDrops();
  }
  slot("export").prepend(
    withMenu(iconButton("more", "Keys and theme", null, { id: "more" }), () => [
      menuItem("Keys and gestures", "", showKeys),
      menuItem("Light or dark", "", toggleTheme, { id: "theme" }),
    ]),
  );

  page.on("run", () => {
    name.textContent = model.title = page.about.name;
    document.title = `${page.about.name} · passlens`;
    changed.textContent = page.about.changed.length || "";
    options.title = page.about.changed.join(", ");
  });
  page.on("run steps finished measured", () => {
    showTotals();
    showActivity();
  });
  page.on("progress", showOpening);
}

const showOptions = () => page.about && setStore("options-asked", { run: page.run, time: Date.now() });

const chooseAndOpen = () => chooseModel("Open a model", openModel);

const modelMenu = () => [
  menuItem("Open a model…", "", chooseAndOpen),
  menuItems.map(({ label, action }) => menuItem(label, "", action)),
  h("h3", "Samples"),
  sampleItems(openModel),
];

function showTotals() {
  const measured = isMeasured();
  // What an edit costs or saves is not the passes' doing.
  const edits = editSteps().length;
  // A side that did not build has no figures, and the forecast must not stand in for them.
  const [before, after] = [edits, page.totals.length - 1].map((step) =>
    measured ? measuredAt(step)?.totals : page.totals[step],
  );
  const origin = originOf(measured);
  const where = `${origin.replaceAll("`", "")}${edits ? ", both with your edits" : ""}.`;
  const figure = (column, label, format, title = where) => {
    const change = !runKind().isRated || !before || !after ? 0 : after[column] - before[column];
    const shown = (side) => (side ? format(side[column]) : "–");
    const figures = h(
      "div",
      h("span.muted", `${shown(before)} → `),
      h("b", { className: change < 0 ? "better" : change > 0 ? "worse" : "" }, shown(after)),
    );
    return h("div.total", { title }, figures, h("small", label));
  };
  const spinner = page.target?.isCompiling && !page.offline && h("span.spinner", { title: "Compiling" });
  fill(
    byId("totals"),
    countsCpu() && [figure(3, fallback().place, count), figure(4, "pieces", count)],
    figure(1, "Transposes", count),
    figure(2, "moved by them", bytes, `Bytes that the Transposes write in one run. ${where}`),
    figure(0, "nodes", count, runKind().nodeCount),
    page.target && h("small#totals-origin", { title: where }, spinner, origin.replaceAll("`", "")),
  );
}

const activity = h("span");
const cancelRun = button("Cancel", () => page.cancel(), { id: "cancel" });
const running = h("div.row", h("span.spinner"), activity, cancelRun);

function showActivity() {
  const element = byId("progress");
  activity.textContent = `${page.activity} · step ${count(page.last)}`;
  if (page.activity) {
    if (!running.isConnected) fill(element, running);
  } else if (page.cancelled) {
    const again = !page.offline && button("Run again", () => page.rerun({}, { step: page.step }));
    fill(element, h("div.row", h("span", `Cancelled after step ${count(page.last)}`), again));
  } else {
    fill(element);
  }
}

const opening = { text: h("span"), bar: h("progress"), cancel: button("Cancel") };
const banner = h("div#opening", { role: "status" }, h("div.row", opening.text, opening.cancel), opening.bar);

function showOpening(progress) {
  if (!progress) return banner.remove();
  opening.text.textContent = `${progress.text[0].toUpperCase()}${progress.text.slice(1)}…`;
  opening.cancel.hidden = !progress.cancel;
  opening.cancel.onclick = progress.cancel;
  if (progress.share === undefined) opening.bar.removeAttribute("value");
  else opening.bar.value = progress.share;
  // Behind a dialog, Cancel could not be pressed.
  const place = document.querySelector("dialog[open]") ?? byId("stage");
  if (banner.parentElement !== place) place.append(banner);
}

// The Export button and its menu: models, the report, the page as a file, and pictures.

import { placeInRun } from "passlens/address";
import { button, dialog, download, h, icon, menuItem, prose, withMenu } from "passlens/dom";
import { pngOf, svgFile, svgOf } from "passlens/graph/picture";
import { page } from "passlens/page";
import { OWN, showFor } from "passlens/run-kinds";
import { ask } from "passlens/server";
import { isLiteRT } from "passlens/target/deployment";
import { captioned } from "passlens/ui/captioned";
import { copyCommand } from "passlens/ui/command";
import { noticeList } from "passlens/ui/remarks";
import { slot } from "passlens/ui/slots";

export function mountExports(stage) {
  const label = h("span", "Export");
  const main = button([icon("download"), label], () => exportModel(), {
    id: "export",
    kind: "primary",
    title: "Download the optimized model",
  });
  const more = withMenu(
    button(icon("down"), null, { id: "export-more", kind: "primary square", "aria-label": "More exports" }),
    menu,
  );
  const notices = withMenu(button("", null, { id: "notices", kind: "badge warn", hidden: true }), () =>
    h("div.notices", noticeList()),
  );
  slot("export").append(notices, h("div.split", main, more));

  showFor(OWN, main, () => !page.offline);
  page.on("run", () => {
    main.disabled = false;
    label.textContent = "Export";
    more.replaceChildren(main.hidden ? "Save" : "", icon("down"));
    more.classList.toggle("square", !main.hidden);
  });
  page.on("run finished", () => (main.title = `Download the ${isLiteRT() ? "TFLite file" : "optimized model"}`));
  page.on("notices", (number) => {
    notices.hidden = !number;
    notices.title = "What you should know before you use the exported model";
    notices.replaceChildren(icon("warning"), `${number}`);
  });

  let verdict;
  page.on("checked", (found) => (verdict = found));
  let hasValues = false;
  page.on("values", (found) => (hasValues = found));

  /** The final model, or the one after a step. Any but the original may hold the step that the check objects to. */
  function exportModel(step, onnx = false) {
    const wish = { kind: "model", step, onnx };
    if (verdict?.status !== "different" || step === 0) return fetchExport(wish);
    const closing = (action) => () => (box.close(), action?.());
    const isFinal = (step ?? page.last) === page.last;
    const box = dialog(
      "Export a model whose outputs differ?",
      h("div.notice.bad", prose(verdict.headline)),
      h("p", isFinal ? "It does not compute what the original does." : "That is the final model. This one may differ too."),
      h(
        "div.row.answers",
        button("Export anyway", closing(() => fetchExport(wish)), { id: "export-anyway" }),
        button("Cancel", closing(), { id: "export-cancel" }),
        button("Find the step", closing(() => page.emit("bisect")), { kind: "primary", id: "export-bisect" }),
      ),
    );
    box.querySelector(".primary").focus();
  }

  async function fetchExport(wish) {
    main.disabled = true;
    label.textContent = page.finished ? "Writing…" : "Waiting…";
    try {
      // Not `page.post`, which drops its reply once another run is open.
      const { ticket, name } = await ask(page.run, "export", { json: wish });
      download(`/api/downloads/${ticket}`, name);
    } finally {
      main.disabled = false;
      label.textContent = "Export";
    }
  }

  function menu() {
    const item = (id, title, hint, action) => menuItem(title, hint, action, { id: `export-${id}` });
    const { step, change } = page;
    const isBefore = page.view === "before" && step > 0;
    const before = (id) =>
      item(id, `Model before step ${change.from + 1}`, stepHint(change.from), () => exportModel(change.from));
    const after = () => item("step", `Model after step ${step}`, stepHint(step), () => exportModel(step));
    return [
      !main.hidden && [
        isLiteRT()
          ? [
              item("final", "Final model", "A TFLite file", () => exportModel()),
              item("onnx", "Final model as ONNX", "Each built-in is a local function", () => exportModel(undefined, true)),
            ]
          : [
              item("final", "Final model", "A zip, if it has external data", () => exportModel()),
              item("tflite", "Convert to TFLite…", "Runs again, with the target LiteRT", () =>
                page.rerun({ target: "litert" }),
              ),
            ],
        isBefore ? before("step") : [page.isRange && before("from"), after()],
        item("report", "Report", "Every step and remark, as JSON", () => fetchExport({ kind: "report" })),
        item("command", "Copy command", "The command line that repeats this run", copyCommand),
      ],
      !page.offline &&
        item("page", "This page as one file", "Opens at this step, offline, and holds no weights", () =>
          fetchExport({ kind: "page", place: placeInRun() }),
        ),
      !page.offline &&
        hasValues &&
        item("page-values", "This page with its values", "Adds each tensor's range and histogram", () =>
          fetchExport({ kind: "page", place: placeInRun(), values: true }),
        ),
      item("png", "Picture as PNG", "What is in view", async () => {
        const picture = svgOf(stage.scene, { bounds: stage.canvas.window });
        save(await pngOf(captioned(picture, stage.canvas.cy.zoom()), 2), "png");
      }),
      item("svg", "Picture as SVG", "The whole graph, as it is folded", () =>
        save(svgFile(captioned(svgOf(stage.scene))), "svg"),
      ),
    ];
  }
}

function stepHint(step) {
  const isLayoutToCome = page.trace.steps.slice(step + 1).some(({ pass }) => pass === "layout");
  return !step ? "As it was loaded" : isLayoutToCome ? "Not yet in the layout that you asked for" : "";
}

function save(blob, suffix) {
  const url = URL.createObjectURL(blob);
  const side = page.view === "before" && page.step ? "before-" : "";
  const steps = page.isRange ? `steps${page.from + 1}-${page.step}` : `step${page.step}`;
  download(url, `${page.about.name.replace(/\.onnx$/, "")}.${side}${steps}.${suffix}`);
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

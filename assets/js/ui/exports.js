// The Export button and its menu: models, the report, the page as a file, and pictures.

import { button, download, h, icon, menuItem, withMenu } from "passlens/dom";
import { pngOf, svgFile, svgOf } from "passlens/graph/picture";
import { page } from "passlens/page";
import { ask } from "passlens/server";
import { noticeList } from "passlens/ui/remarks";
import { slot } from "passlens/ui/slots";

export function mountExports(stage) {
  const label = h("span", "Export");
  const main = button([icon("download"), label], () => fetchExport({ kind: "model" }), {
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

  page.on("run", () => {
    main.hidden = page.offline || page.comparison;
    main.disabled = false;
    label.textContent = "Export";
    more.replaceChildren(main.hidden ? "Save" : "", icon("down"));
    more.classList.toggle("square", !main.hidden);
  });
  page.on("notices", (number) => {
    notices.hidden = !number;
    notices.title = "What you should know before you use the exported model";
    notices.replaceChildren(icon("warning"), `${number}`);
  });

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
    const { step } = page;
    return [
      !main.hidden && [
        item("final", "Final model", "A zip, if it has external data", () => fetchExport({ kind: "model" })),
        page.isRange &&
          item("from", `Model before step ${page.from + 1}`, stepHint(page.from), () =>
            fetchExport({ kind: "model", step: page.from }),
          ),
        item("step", `Model after step ${step}`, stepHint(step), () =>
          fetchExport({ kind: "model", step }),
        ),
        item("report", "Report", "Every step and remark, as JSON", () => fetchExport({ kind: "report" })),
      ],
      !page.offline &&
        item("page", "This page as one file", "Steps offline, and holds no weights", () =>
          fetchExport({ kind: "page" }),
        ),
      item("png", "Picture as PNG", "What is in view", async () => {
        const picture = svgOf(stage.scene, { bounds: stage.canvas.window });
        save(await pngOf(picture, 2 * stage.canvas.cy.zoom()), "png");
      }),
      item("svg", "Picture as SVG", "The whole graph, as it is folded", () =>
        save(svgFile(svgOf(stage.scene)), "svg"),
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
  const steps = page.isRange ? `steps${page.from + 1}-${page.step}` : `step${page.step}`;
  download(url, `${page.about.name.replace(/\.onnx$/, "")}.${steps}.${suffix}`);
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

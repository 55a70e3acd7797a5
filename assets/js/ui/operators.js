// How many of each operator there were, what each pass did to that, and how many are left.

import { button, fill, h, reporting, table } from "passlens/dom";
import { count, signed } from "passlens/format";
import { page } from "passlens/page";
import { addTab } from "passlens/ui/slots";

export function mountOperators() {
  const draw = reporting(async () => {
    if (!tab.shown) return;
    if (!page.finished) return fill(tab.body, h("p.empty", "The passes are still running."));
    show(await page.get("operators"), -1);
  });
  const tab = addTab({
    id: "operators",
    title: "Operators",
    order: 30,
    onShow: draw,
    onHide: () => page.light("operators", []),
  });
  page.on("run finished", draw);

  /** `column` is the pass whose share is shown, or -1 for all. */
  function show(reply, column) {
    const choices = ["all passes", ...reply.passes].map((name, index) =>
      button(name, () => show(reply, index - 1), { kind: "chip", ariaPressed: index - 1 === column }),
    );
    const rows = reply.rows
      .map(({ op, before, changes, after }) => {
        if (column < 0) return { op, before, after };
        const start = changes.slice(0, column).reduce((sum, change) => sum + change, before);
        return { op, before: start, after: start + changes[column] };
      })
      .filter((row) => row.before || row.after)
      .sort((a, b) => Math.abs(b.after - b.before) - Math.abs(a.after - a.before) || b.after - a.after);
    fill(tab.body, h("div.chips", choices), table(COLUMNS, rows, { onPick: lightAll }));
  }
}

const figure = (title, value) => ({ title, value, numeric: true, show: (row) => count(value(row)) });

const COLUMNS = [
  { title: "Operator", value: (row) => row.op },
  figure("Before", (row) => row.before),
  figure("After", (row) => row.after),
  {
    ...figure("Change", (row) => row.after - row.before),
    show: ({ before, after }) =>
      before !== after && h(after < before ? "b.better" : "b.worse", signed(after - before)),
  },
];

function lightAll({ op }) {
  const name = op.split("::").at(-1);
  const keys = new Set(
    [...page.trace.nodes.values()].filter((node) => node.op === name).map((node) => node.key),
  );
  page.light("operators", [{ keys, name: "counted", tone: "accent", label: name, tag: false }]);
}

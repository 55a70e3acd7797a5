// Why rules did not apply, and the notices that whoever uses the exported model should read.

import { button, fill, growing, h, prose, reporting } from "passlens/dom";
import { count } from "passlens/format";
import { page } from "passlens/page";
import { OWN } from "passlens/run-kinds";
import { inputsAt } from "passlens/trace";
import { addTab } from "passlens/ui/slots";

const ROWS_AT_ONCE = 25;

let known = { remarks: [], io: [] };

export function mountRemarks() {
  const tab = addTab({
    id: "remarks",
    title: "Remarks",
    order: 40,
    only: OWN,
    onShow: draw,
    onHide: () => page.light("remarks", []),
  });

  page.on("run", () => take({ remarks: [], io: [] }));
  page.on(
    "finished",
    reporting(async () => take(await page.get("remarks"))),
  );
  page.on("details", ({ key, section }) => {
    const about = known.remarks.filter((remark) => remark.nodes.includes(key));
    if (about.length) section("Rules that did not apply").append(...about.slice(0, 8).map(refusal));
  });

  function take(reply) {
    known = reply;
    page.emit("notices", noticeList().length);
    if (tab.shown) draw();
  }

  function draw() {
    const byRule = Map.groupBy(
      known.remarks.filter((remark) => !remark.notice),
      (remark) => remark.rule,
    );
    const nothing = page.finished ? "No rule was refused." : "The passes are still running.";
    fill(
      tab.body,
      noticeList(),
      byRule.size ? h("p.muted", "Where a rule matched and did not apply, and why.") : h("p.empty", nothing),
      [...byRule].map(([rule, remarks]) => ruleSection(rule, remarks, byRule.size === 1)),
    );
  }
}

export function noticeList() {
  const io = known.io.map(([name, perm]) =>
    h("li", h("code", name), prose(` is now transpose(old, [${perm.join(", ")}])`), shapeChange(name)),
  );
  const notices = known.remarks
    .filter((remark) => remark.notice)
    .map((remark) => h("div.notice.warn", prose(remark.reason)));
  return io.length
    ? [h("div.notice.warn.io", h("b", "Callers must change"), h("ul", io)), ...notices]
    : notices;
}

function shapeChange(name) {
  const { trace } = page;
  const end = [...trace.nodes.values()].find((node) => node.key < 0 && node.label === name);
  const [before, after] = [0, trace.last].map((step) => {
    const node = trace.nodeAt(end?.key, step);
    return node && (node.outputs[0] ?? inputsAt(node, step)[0]).shape;
  });
  return before && after && h("dl", h("dt", "was"), h("dd", before), h("dt", "is"), h("dd", after));
}

const refusal = ({ rule, reason }) => h("p", h("code", rule), " ", prose(reason));

function ruleSection(rule, remarks, open) {
  const total = remarks.reduce((sum, remark) => sum + remark.count, 0);
  const list = growing(h("div.list"), remarks, row, ROWS_AT_ONCE);
  return h("details", { open }, h("summary", h("code", rule), h("span.count", count(total))), list);
}

function row({ reason, nodes, count: times }) {
  const show = () => {
    page.light("remarks", [{ keys: nodes, name: "remarked", tone: "warn", label: "refused" }]);
    if (nodes.length) page.visit(nodes[0]);
  };
  return button([prose(reason), times > 1 && h("span.count", `× ${count(times)}`)], show, {
    kind: "list-row",
  });
}

// What some rules tell beyond a sentence: a formula and its matrix, a region and its cut, conversions.

import { button, growing, h, prose } from "passlens/dom";
import { plural, tail } from "passlens/format";
import { page } from "passlens/page";

const ROWS_AT_ONCE = 8;

export function detailSections({ details }) {
  return [
    details.formula &&
      h(
        "section",
        h("h3", "Formula"),
        h("p#formula.mono", details.formula),
        details.matrix?.columns.length > 1 && matrix(details.matrix),
      ),
    details.region && region(details),
    details.conversions && conversions(details.conversions),
    details.moves?.length > 0 && moves(details.moves),
  ];
}

/** A row for each element of the result, and a column for each size that it depends on. */
function matrix({ columns, rows }) {
  const cell = (number) => h(number ? "td" : "td.muted", String(number).replace("-", "−"));
  const head = h(
    "thead",
    h(
      "tr",
      h("th"),
      columns.map((name) => h("th", { title: name }, name)),
    ),
  );
  const body = h(
    "tbody",
    rows.map((row, index) => h("tr", h("th", `[${index}]`), row.map(cell))),
  );
  return h("div.scrolls", h("table#matrix", head, body));
}

function region({ region: keys, cut = [], operators = [] }) {
  const left = cut.length
    ? `${plural(cut.length, "Transpose")} left at its border`
    : "no Transpose left at its border";
  // What had to change is what a reader checks, so it comes first.
  const isEdited = new Set(page.trace.steps[page.step].edited);
  const usual = commonest(operators.map(({ change }) => change));
  const rank = ({ node, change }) => (change === usual ? 0 : 2) + Number(isEdited.has(node));
  const sorted = operators.toSorted((a, b) => rank(b) - rank(a));
  const list = growing(h("div#region-operators.list"), sorted, operatorRow, ROWS_AT_ONCE);
  return h(
    "section",
    h("h3", "Region"),
    h("p", `${plural(keys.length, "operator")}, ${left}.`),
    h(
      "div.chips",
      cut.slice(0, 12).map((key) => page.nodeLink(key)),
    ),
    list,
  );
}

const commonest = (texts) =>
  [...Map.groupBy(texts, (text) => text)].sort((a, b) => b[1].length - a[1].length)[0]?.[0];

function operatorRow({ node: key, label, change }) {
  const node = page.trace.nodeAt(key, page.step);
  const parts = [h("b", node?.op), prose(change), h("small", tail(label, 16))];
  return button(parts, () => node && page.visit(key), { kind: "list-row", title: label });
}

const conversions = (list) =>
  h(
    "section",
    h("h3", "Conversions"),
    h(
      "dl",
      list.map(({ kind, domain, from, to }) => [
        h("dt", `${kind} ${domain}`),
        h("dd.mono", `${from} → ${to}`),
      ]),
    ),
  );

const moves = (list) =>
  h(
    "section",
    h("h3", "Moves"),
    h(
      "dl",
      list.map(({ axes, perm }) => [
        h("dt", `axes ${axes.map((group) => group.join("·")).join(", ")}`),
        h("dd.mono", `perm [${perm.join(", ")}]`),
      ]),
    ),
  );

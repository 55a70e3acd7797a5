// Finds nodes by name, operator or tensor name. Matches are lit, also inside folded groups.

import { button, fill, h, icon } from "passlens/dom";
import { count, tail } from "passlens/format";
import { page } from "passlens/page";
import { lives } from "passlens/trace";
import { slot } from "passlens/ui/slots";

const LISTED = 8;

export function mountSearch() {
  const input = h("input#search", {
    type: "search",
    placeholder: "Find a node",
    spellcheck: false,
    autocomplete: "off",
  });
  const tally = h("span#search-count.muted");
  const list = h("div.results", { onmousedown: (event) => event.preventDefault() });
  slot("search").append(h("label.search", icon("search"), input, tally), list);
  let found = [];
  let current = -1;

  input.oninput = () => {
    found = matches(input.value.trim().toLowerCase());
    current = -1;
    list.hidden = false;
    const keys = found.map((node) => node.key);
    page.light(
      "search",
      keys.length ? [{ keys, name: "found", tone: "accent", label: "found", tag: false }] : [],
    );
    draw();
  };
  input.onkeydown = (event) => {
    const move = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!move || !found.length) return;
    event.preventDefault();
    list.hidden = event.key === "Enter"; // it would cover the node
    visit((Math.max(current, -move) + move + found.length) % found.length);
  };
  page.on("run", () => {
    input.value = "";
    input.oninput();
  });

  function visit(index) {
    current = index;
    page.visit(found[index].key);
    draw();
  }

  function draw() {
    const position = current < 0 ? "" : `${current + 1} / `;
    tally.textContent = !input.value.trim() ? "" : found.length ? position + count(found.length) : "none";
    const first = Math.max(current - LISTED + 2, 0);
    fill(
      list,
      found.slice(first, first + LISTED).map((node, offset) => row(node, first + offset)),
    );
  }

  function row(node, index) {
    const when = lives(node, ...page.span)
      ? ""
      : node.born > page.step
        ? `from step ${node.born}`
        : `until step ${node.died}`;
    const parts = [h("b", node.op), h("span", tail(node.label, 40)), h("small", when)];
    const choose = () => {
      visit(index);
      input.blur();
    };
    return button(parts, choose, {
      kind: "list-row",
      ariaCurrent: index === current,
      title: node.label,
    });
  }
}

/** Those in view come first, and among them exact matches. */
function matches(text) {
  if (!text) return [];
  const ranked = [];
  const { span } = page;
  for (const key of page.trace.versions.keys()) {
    const node = page.trace.nodeAt(key, span[1]);
    const names = [node.op, node.label, ...node.outputs.map((value) => value?.name ?? "")].map((name) =>
      name.toLowerCase(),
    );
    if (!names.some((name) => name.includes(text))) continue;
    ranked.push({ node, rank: (lives(node, ...span) ? 0 : 2) + (names.includes(text) ? 0 : 1) });
  }
  return ranked.sort((a, b) => a.rank - b.rank).map(({ node }) => node);
}

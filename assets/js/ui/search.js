// Finds nodes by name, module, operator, tensor or weight. Matches are lit, also inside folded groups.

import { button, fill, h, icon } from "passlens/dom";
import { count, tail } from "passlens/format";
import { page } from "passlens/page";
import { queryWords } from "passlens/query";
import { livesAtEnds } from "passlens/trace";
import { slot } from "passlens/ui/slots";

const LISTED = 8;
const SETTLING = 80; // ms without a step, so that holding a key down searches nothing

export function mountSearch() {
  const input = h("input#search", {
    type: "search",
    placeholder: "Find a node or weight",
    "aria-label": "Find a node or weight",
    spellcheck: false,
    autocomplete: "off",
  });
  const tally = h("span#search-count.muted");
  const list = h("div.results", { onmousedown: (event) => event.preventDefault() });
  slot("search").append(h("label.search", icon("search"), input, tally), list);
  let found = [];
  let current = -1;
  let isVisiting = false; // going through the results must not reorder them
  let timer;

  const find = () => {
    const chosen = found[current]?.node.key;
    found = matches(input.value);
    current = found.findIndex(({ node }) => node.key === chosen);
    const keys = found.map(({ node }) => node.key);
    page.light(
      "search",
      keys.length ? [{ keys, name: "found", tone: "accent", label: "found", tag: false }] : [],
    );
    draw();
  };
  input.oninput = input.onfocus = ({ type } = {}) => {
    if (type !== "focus") current = -1;
    list.hidden = false;
    find();
  };
  const clear = () => {
    input.value = "";
    input.oninput();
  };
  input.onkeydown = (event) => {
    if (event.key === "Escape") clear();
    const move = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!move || !found.length) return;
    event.preventDefault();
    const isChosen = event.key === "Enter" && current >= 0 && !list.hidden;
    list.hidden = event.key === "Enter"; // it would cover the node
    if (!isChosen) visit((Math.max(current, -move) + move + found.length) % found.length);
  };
  page.on("run escape", clear);
  page.on("step steps", () => {
    clearTimeout(timer);
    if (input.value.trim() && !isVisiting) timer = setTimeout(find, SETTLING);
  });

  function visit(index) {
    current = index;
    isVisiting = true;
    page.visit(found[index].node.key);
    isVisiting = false;
    draw();
  }

  function draw() {
    const here = found.filter(({ node }) => livesAtEnds(node, ...page.span)).length;
    const position = current >= 0 ? `${current + 1} / ` : here < found.length ? `${count(here)} of ` : "";
    tally.title = `${count(here)} at this step, ${count(found.length - here)} at others`;
    tally.textContent = !input.value.trim() ? "" : found.length ? position + count(found.length) : "none";
    const first = Math.max(current - LISTED + 2, 0);
    fill(
      list,
      found.slice(first, first + LISTED).map((match, offset) => row(match, first + offset)),
    );
  }

  function row({ node, name }, index) {
    const when = livesAtEnds(node, ...page.span)
      ? ""
      : node.born > page.span[1]
        ? `from step ${node.born}`
        : `until step ${node.died}`;
    const parts = [h("b", node.op), h("span", tail(name, 40)), h("small", when)];
    const choose = () => {
      visit(index);
      input.blur();
    };
    return button(parts, choose, {
      kind: "list-row",
      tabIndex: -1, // the arrow keys go through them
      ariaCurrent: index === current,
      title: node.label,
    });
  }
}

/** Those in view come first, and among them those that a word names whole. */
function matches(text) {
  const words = text.trim() ? queryWords(page.trace, text) : [];
  if (!words.length) return [];
  const ranked = [];
  const { span } = page;
  for (const key of page.trace.versions.keys()) {
    const node = page.trace.nodeIn(key, span);
    const names = words.map(({ nameIn }) => nameIn(node));
    if (!names.every(Boolean)) continue;
    const isPart = names.some(({ known }, index) => known !== words[index].word);
    ranked.push({ node, name: names[0].shown, rank: Number(isPart) + (livesAtEnds(node, ...span) ? 0 : 2) });
  }
  return ranked.sort((a, b) => a.rank - b.rank);
}

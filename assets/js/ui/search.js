// Finds nodes by name, module, operator, tensor or weight. Matches are lit, also inside folded groups.

import { button, fill, h, icon } from "passlens/dom";
import { count, tail } from "passlens/format";
import { page } from "passlens/page";
import { livesAtEnds } from "passlens/trace";
import { slot } from "passlens/ui/slots";

const LISTED = 8;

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

  input.oninput = () => {
    found = matches(input.value.trim().toLowerCase());
    current = -1;
    list.hidden = false;
    const keys = found.map(({ node }) => node.key);
    page.light(
      "search",
      keys.length ? [{ keys, name: "found", tone: "accent", label: "found", tag: false }] : [],
    );
    draw();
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

  function visit(index) {
    current = index;
    page.visit(found[index].node.key);
    draw();
  }

  function draw() {
    const position = current < 0 ? "" : `${current + 1} / `;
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

/** An exporter's `/net/blocks/blocks.2/attn` as PyTorch writes it: `net.blocks.2.attn`. */
const dotted = (path) =>
  path
    .split("/")
    .filter((part, index, parts) => part && !parts[index + 1]?.startsWith(`${part}.`))
    .join(".");

/** What a node can be found by, each with the name to show for it. A weight has no box but its reader's. */
function namesOf(node) {
  const own = [node.op, node.label, dotted(node.label), ...node.outputs.map((value) => value?.name ?? "")];
  const weights = node.wirings.flatMap(({ inputs }) => inputs.filter((value) => value?.constant));
  return [
    ...own.map((name) => [name, node.label]),
    ...weights.map(({ name }) => [name, name]),
    [node.module, `${node.module} ${node.label}`],
  ];
}

/** `layers.2` fits `layers.2.mlp` better than `layers.20`. */
function misfit(name, text) {
  const start = name.indexOf(text);
  if (start < 0) return Infinity;
  return name === text ? 0 : /^\d/.test(name.slice(start + text.length)) ? 2 : 1;
}

const bestFit = (names, word) =>
  names
    .map(([known, shown]) => ({ rank: misfit(known.toLowerCase(), word), name: shown }))
    .reduce((best, each) => (each.rank < best.rank ? each : best));

/** Each word must fit one of a node's names. Those in view come first, and among them the best fits. */
function matches(text) {
  if (!text) return [];
  const ranked = [];
  const { span } = page;
  const words = text.split(/\s+/);
  for (const key of page.trace.versions.keys()) {
    const node = page.trace.nodeIn(key, span);
    const names = namesOf(node);
    const fits = words.map((word) => bestFit(names, word));
    const rank = Math.max(...fits.map((fit) => fit.rank)) + (livesAtEnds(node, ...span) ? 0 : 3);
    if (rank < Infinity) ranked.push({ node, name: fits[0].name, rank });
  }
  // Exporters rename the weights that they transpose, so look for the module that held it.
  const module = text.replace(/\.(weight|bias)$/, "");
  if (!ranked.length && module !== text) return matches(module);
  return ranked.sort((a, b) => a.rank - b.rank);
}

// Which steps a query picks out. The filter and the breakpoints both ask here.

import { page } from "passlens/page";
import { queryWords } from "passlens/query";

let filterText = "";

const touched = (step) =>
  [...new Set([...step.matched, ...step.removed, ...step.added, ...step.edited, ...step.readers])]
    .map((key) => page.trace.nodeAt(key, step.index))
    .filter(Boolean);

// The list shows `fuse_into_conv` as "fuse into conv".
const spelled = (name) => name.toLowerCase().replace(/\s+/g, "_");

/**
 * A `test` of steps, and the `nodes` of a step that the query means. The words are those of the search, and may also
 * name the step's rule or pass. Those that do not must all fit one node that the step touches.
 */
export function stepQuery(text, { isNode = false } = {}) {
  const phrase = spelled(text.trim());
  const rules = [...page.trace.rules.keys()].map(spelled);
  const words = queryWords(page.trace, text);
  const isPhraseOf = (rule) => words.length > 1 && spelled(rule).includes(phrase);
  const left = ({ rule = "", pass }) =>
    words.filter(({ word, fits }) => word !== pass && word !== spelled(rule) && !fits(spelled(rule)));
  const nodes = (step) => {
    if (isNode) return touched(step).filter((node) => node.label === text);
    const ofNodes = left(step);
    if (!ofNodes.length) return [];
    return touched(step).filter((node) => ofNodes.every(({ nameIn }) => nameIn(node)));
  };
  if (isNode) return { test: (step) => nodes(step).length > 0, nodes };
  if (rules.includes(phrase)) return { test: (step) => spelled(step.rule) === phrase, nodes: () => [] };
  return { test: (step) => isPhraseOf(step.rule) || !left(step).length || nodes(step).length > 0, nodes };
}

/** Sets the step filter, and returns its test of steps. */
export function setStepFilter(text) {
  filterText = text.trim();
  return filterText ? stepQuery(filterText).test : () => true;
}

/** The nodes of a step or a range that the filter asks for. None without a filter, or where it names only a rule or a pass. */
export const filteredNodes = (step) => (filterText ? stepQuery(filterText).nodes(step) : []);

/** The rules and operators of this run, to suggest while typing. */
export function stepWords() {
  const ops = new Set([...page.trace.nodes.values()].filter((node) => node.key > 0).map((node) => node.op));
  return [...page.trace.rules.keys(), ...[...ops].sort()];
}

/** The stretches of steps by one pass, in order: `{ pass, round, first, last }`. */
export function passStretches() {
  const stretches = [];
  const rounds = new Map();
  for (const { pass, index } of page.trace.steps.slice(1)) {
    if (stretches.at(-1)?.pass !== pass) {
      rounds.set(pass, (rounds.get(pass) ?? 0) + 1);
      stretches.push({ pass, round: rounds.get(pass), first: index, last: index });
    }
    stretches.at(-1).last = index;
  }
  return stretches;
}

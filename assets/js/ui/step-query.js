// Which steps a word picks out. The filter and the breakpoints both ask here.

import { page } from "passlens/page";

const touched = (step) =>
  [...step.matched, ...step.added, ...step.edited, ...step.readers]
    .map((key) => page.trace.nodeAt(key, step.index))
    .filter(Boolean);

// The list shows `fuse_into_conv` as "fuse into conv".
const spelled = (name) => name.toLowerCase().replace(/\s+/g, "_");

/**
 * A `test` of steps for a rule, pass, operator or node, and the `nodes` of a step that it means.
 * A whole name means just that; other text, any part of one.
 */
export function stepQuery(text, { isNode = false } = {}) {
  const word = spelled(text.trim());
  const isWord = (name) => spelled(name) === word;
  const { rules, nodes } = page.trace;
  const isName =
    [...rules.keys()].some(isWord) ||
    [...nodes.values()].some((node) => isWord(node.op) || isWord(node.label));
  const fits = isName ? isWord : (name) => spelled(name).includes(word);
  const isMeant = (node) => (isNode ? node.label === text : fits(node.op) || fits(node.label));
  return {
    test: (step) => (!isNode && (fits(step.rule) || isWord(step.pass))) || touched(step).some(isMeant),
    nodes: (step) => touched(step).filter(isMeant),
  };
}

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

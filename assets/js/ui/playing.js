// Playing through the steps, until the end or a breakpoint.

import { button, byId, fill, h, icon, toast } from "passlens/dom";
import { count, tail } from "passlens/format";
import { page } from "passlens/page";
import { lives } from "passlens/trace";
import { stepQuery } from "passlens/ui/step-query";

const PACE = 900; // ms per step
const HURRY = 150; // on the way to a breakpoint

const breakpoints = new Map(); // by word: whether it is the name of one node, and nothing else
let timer = null;
let expected = 0;

export const isPlaying = () => timer !== null;

export function addBreakpoint(word, { isNode = false } = {}) {
  breakpoints.set(word, isNode);
  drawBreakpoints();
  if (!page.finished) return;
  const last = stopsOf(word).at(-1);
  if (!last) toast(`No step of this run touches \`${word}\`, so playing will not stop there.`, "info");
  else if (last.index < page.step && page.step < page.last)
    toast(
      `The last step that touches \`${word}\` is step ${count(last.index)}; go back to stop there.`,
      "info",
    );
}

const queryOf = (word) => stepQuery(word, { isNode: breakpoints.get(word) });

const stopsOf = (word) => page.trace.steps.slice(1).filter(queryOf(word).test);

export function togglePlay() {
  if (isPlaying()) return stop();
  if (page.isRange) page.goTo(page.change.from);
  else if (page.step === page.last && page.finished) page.goTo(0);
  timer = setTimeout(advance);
  page.emit("playing");
}

function advance() {
  const stops = [...breakpoints.keys()].flatMap(stopsOf).map((step) => step.index);
  const next = stops.reduce((least, k) => (k > page.step ? Math.min(least, k) : least), Infinity);
  const hurries = page.finished ? stops.length > 0 : breakpoints.size > 0;
  // However far the breakpoint is, it is reached in a second or two.
  const stride = hurries ? Math.ceil((Math.min(next, page.last) - page.step) / 2) : 1;
  expected = Math.min(page.step + stride, page.last);
  page.goTo(expected);
  if (expected === next) showCause();
  if (expected === next || (page.step === page.last && !page.activity)) stop();
  else timer = setTimeout(advance, hurries ? HURRY : PACE);
}

/** One step can touch every layer of a model, and the view would go to the first. */
function showCause() {
  const step = page.trace.steps[page.step];
  const nodes = [...breakpoints.keys()].flatMap((word) => queryOf(word).nodes(step));
  const keys = [...new Set(nodes.map((node) => node.key))];
  if (!keys.length) return;
  if (!nodes.some((node) => lives(node, ...page.span))) page.goTo(page.step, { view: "changes" });
  page.light("breakpoint", [{ keys, name: "breakpoint", tone: "accent", label: "breakpoint" }]);
  page.reveal(keys.slice(0, 1));
}

function stop() {
  clearTimeout(timer);
  timer = null;
  page.emit("playing");
}

function drawBreakpoints() {
  const chip = (word) => {
    const remove = () => {
      breakpoints.delete(word);
      drawBreakpoints();
    };
    const isIdle = page.finished && !stopsOf(word).length;
    const effect = isIdle ? `No step of this run touches ${word}` : `Playing stops at ${word}`;
    return button(
      [isIdle ? icon("warning") : h("span.dot"), tail(word, 24), isIdle && " (no step)", icon("close")],
      remove,
      {
        kind: isIdle ? "chip warn" : "chip",
        title: `${effect}. Click to remove.`,
      },
    );
  };
  fill(byId("breakpoints"), [...breakpoints.keys()].map(chip));
}

page.on("run", () => isPlaying() && stop());
page.on("run finished", drawBreakpoints);
page.on("step", () => {
  page.light("breakpoint", []);
  if (isPlaying() && (page.step !== expected || page.isRange)) stop();
});

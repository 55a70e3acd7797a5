// Playing through the steps, until the end or a breakpoint.

import { button, byId, fill, h, icon } from "passlens/dom";
import { tail } from "passlens/format";
import { page } from "passlens/page";
import { stepTest } from "passlens/ui/step-query";

const PACE = 900; // ms per step
const HURRY = 150; // on the way to a breakpoint

const breakpoints = new Set();
let timer = null;
let expected = 0;

export const isPlaying = () => timer !== null;

export function addBreakpoint(word) {
  breakpoints.add(word);
  drawBreakpoints();
}

export function togglePlay() {
  if (isPlaying()) return stop();
  if (page.step === page.last && page.finished) page.goTo(0);
  const tests = [...breakpoints].map(stepTest);
  const breaksAt = (step) => step.index > page.step && tests.some((test) => test(step));
  const advance = () => {
    const goal = tests.length ? (page.trace.steps.find(breaksAt)?.index ?? page.last) : page.step + 1;
    // However far the breakpoint is, it is reached in a second or two.
    expected = Math.min(page.step + Math.ceil((goal - page.step) / 2), page.last);
    const arrived = expected > page.step && breaksAt(page.trace.steps[expected]);
    page.goTo(expected);
    if (arrived || (page.step === page.last && !page.activity)) stop();
    else timer = setTimeout(advance, tests.length ? HURRY : PACE);
  };
  timer = setTimeout(advance);
  page.emit("playing");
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
    return button([h("span.dot"), tail(word, 24), icon("close")], remove, {
      kind: "chip",
      title: `Playing stops at ${word}. Click to remove.`,
    });
  };
  fill(byId("breakpoints"), [...breakpoints].map(chip));
}

page.on("run", () => isPlaying() && stop());
page.on("step", () => isPlaying() && page.step !== expected && stop());

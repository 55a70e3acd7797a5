// The compiler's measurement of this run: following a build to its end, and naming what a figure comes from.

import { reporting } from "passlens/dom";
import { page } from "passlens/page";
import { answerOf } from "passlens/polling";

/** @type {object | null} The target of the run whose build is being followed. */
let followed = null;

/** A build goes on whichever tab is shown, and through a reload. */
const followBuild = reporting(async () => {
  const { target } = page;
  if (!target || followed === target) return;
  followed = target;
  target.isCompiling = true;
  page.emit("measured");
  try {
    Object.assign(target, await answerOf("measurement", {}));
  } finally {
    if (followed === target) followed = null;
    target.isCompiling = false;
    page.emit("measured");
  }
});

page.on("work", (/** @type {string} */ name) => name === "target-build" && followBuild());
page.on("finished", () => page.target?.isCompiling && !page.offline && followBuild());

/** Whether the compiler has built, or failed to build, this run. */
export const isMeasured = () => Boolean(page.target?.sizes);

/** @param {boolean} measured Else the figures are counted, or with a target forecast. */
export function originOf(measured) {
  const { sizes } = /** @type {any} */ (page.about);
  if (measured) return `Measured for ${page.target.measuredFor} at ${page.target.sizes}`;
  return `${page.target ? `Forecast for ${page.target.subject}` : "Counted"} at ${sizes}`;
}

// The edits of the open run, and running again with other ones.

import { page } from "passlens/page";

/** @typedef {{ option: string, text: string, step: any }} Edit */

const LISTS = ["add_output", "set", "bypass", "rename"];

/** The steps that are edits come first, and each tells the options that made it. */
export const editSteps = () => page.trace.steps.filter((/** @type {any} */ step) => step.details?.edits);

/** @returns {Edit[]} */
export const edits = () =>
  editSteps().flatMap((step) =>
    step.details.edits.map((/** @type {string[]} */ [option, text]) => ({ option, text, step })),
  );

/** @returns {Map<string, string>} The name that each renamed input or output had when it was loaded. */
export const loadedNames = () =>
  new Map(editSteps().flatMap((step) => Object.entries(step.details.names ?? {}).map(([old, name]) => [name, old])));

/**
 * Runs again and shows the new edit. If it is refused, this throws and the open run stays.
 * @param {[string, string][]} added Each is an option and a value.
 * @param {(edit: Edit) => unknown} isDropped
 */
export async function changeEdits(added, isDropped = () => false) {
  const before = edits();
  const after = [...before.filter((edit) => !isDropped(edit)).map(({ option, text }) => [option, text]), ...added];
  const texts = (/** @type {string} */ option) => after.filter(([each]) => each === option).map(([, text]) => text);
  const last = page.options.stop_after;
  const { run } = await page.post("rerun", {
    ...Object.fromEntries(LISTS.map((option) => [option, texts(option)])),
    batch: texts("batch").at(-1) ?? null,
    stop_after: last === null ? null : Math.max(last + after.length - before.length, 0),
  });
  await page.openRun(run, { node: page.selected });
  const made = edits().findLast(({ option, text }) => added.some((edit) => edit[0] === option && edit[1] === text));
  if (made) page.goTo(made.step.index, { view: "changes" });
}

/** @param {any} step An output that goes takes its new name along. */
export function takeBack(step) {
  const [[option, text]] = step.details.edits;
  const isRenaming = (/** @type {Edit} */ edit) => edit.option === "rename" && text in edit.step.details.names;
  return changeEdits([], (edit) => edit.step === step || (option === "add_output" && isRenaming(edit)));
}

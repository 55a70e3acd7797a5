// The inputs that the models are run on. The check and the values share them.

import { h, icon, reporting } from "passlens/dom";
import { page } from "passlens/page";
import { control } from "passlens/ui/controls";
import { filePicker, upload } from "passlens/ui/opening";

/**
 * Another tolerance or other inputs make another run, so the URL and a shared file keep them.
 * Panels hear of it as the event `recheck`.
 * @param {{ tolerance?: number | null, upload?: string | null }} changes
 */
export async function recheck(changes) {
  const reply = await page.post("recheck", changes);
  if (reply.other_run) return page.openRun(reply.other_run);
  /** @type {any} */ (page.about).check = reply.check;
  page.options.tolerance = reply.check.tolerance;
  page.rename(reply.run);
  page.emit("recheck", changes);
}

/** @param {string} id Of the file input. */
export function inputsControl(id) {
  const { inputs } = /** @type {any} */ (page.about).check;
  /** @param {File[]} files */
  const use = async (files) => files.length && recheck({ upload: await upload(files) });
  const picker = Object.assign(filePicker(reporting(use)), { id, accept: ".npz" });
  const title = "One file for each sample, with an array for each input, as numpy.savez writes them";
  const choice = inputs
    ? control([h("span", inputs), icon("close")], () => recheck({ upload: null }), {
        kind: "chip",
        title: "Use seeded inputs again",
      })
    : control("Use an .npz…", () => picker.click(), { title });
  return h("div.row", choice, picker);
}

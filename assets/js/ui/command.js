// Copy command: the command line that repeats the run, and what to do before it can.

import { button, dialog, download, h, icon, prose } from "passlens/dom";
import { page } from "passlens/page";

/** @typedef {{ name: string, text: string }} TextFile */

export async function copyCommand() {
  /** @type {{ text: string, notes: string[], files: TextFile[] }} */
  const { text, notes, files } = await page.get("command");
  const line = h("pre#command", text);
  const state = h("span.muted#command-state", { role: "status" });
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(text);
      state.replaceChildren(icon("check"), "Copied");
    } catch {
      // A frame in a notebook may not use the clipboard.
      getSelection()?.selectAllChildren(line);
      state.replaceChildren("Selected: copy it with your keyboard");
    }
  };
  const box = dialog(
    "The command for this run",
    h("p.muted", "It writes the same file as Export. The quoting is for bash and zsh."),
    line,
    notes.map((note) => h("div.notice.warn", prose(note))),
    h(
      "div.row.answers",
      state,
      files.map((file) => button([icon("download"), `Save ${file.name}`], () => save(file))),
      button("Copy", copy, { kind: "primary" }),
    ),
  );
  box.classList.add("command");
  box.querySelector(".primary").focus();
  await copy();
}

/** @param {TextFile} file */
const save = ({ name, text }) => download(`data:application/octet-stream,${encodeURIComponent(text)}`, name);

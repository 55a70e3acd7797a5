// Choosing a model: a sample, a path on this machine, or files that are picked or dropped.

import { button, dialog, fill, h, icon, menuItem, prose, reporting } from "passlens/dom";
import { bytes } from "passlens/format";
import { page } from "passlens/page";
import { request, sendFile } from "passlens/server";
import { settings } from "passlens/settings";

/** Sends files to a new folder on the server, and returns its id. */
export async function upload(files) {
  const total = [...files].reduce((sum, file) => sum + file.size, 0);
  if (total > settings.uploadLimit) {
    throw new Error(
      `${bytes(total)} is more than an upload may hold (${bytes(settings.uploadLimit)}); open the model by path`,
    );
  }
  const stopper = new AbortController();
  const cancel = () => stopper.abort();
  let sent = 0;
  try {
    const { upload: id } = await request("uploads", { json: {} });
    for (const file of [...files]) {
      const tell = (loaded) => {
        const text = `sending ${file.name}: ${bytes(sent + loaded)} of ${bytes(total)}`;
        page.emit("progress", { text, share: (sent + loaded) / (total || 1), cancel });
      };
      tell(0);
      await sendFile(id, file, tell, stopper.signal);
      sent += file.size;
    }
    return id;
  } finally {
    page.emit("progress", null);
  }
}

export async function openModel(choice) {
  await page.openRun((await request("runs", { json: choice })).run);
}

export const openFiles = reporting(
  async (files) => files.length && openModel({ upload: await upload(files) }),
);

export function filePicker(onFiles) {
  const input = h("input", { type: "file", multiple: true, hidden: true });
  input.onchange = () => {
    onFiles([...input.files]);
    input.value = ""; // so that the same file can be chosen again
  };
  return input;
}

export const sampleItems = (onChoice) =>
  settings.samples.map(({ name, title, lesson }) =>
    menuItem(title, "", () => onChoice({ sample: name }), { title: lesson }),
  );

/** Calls `open` with `{ upload }`, `{ path }` or `{ sample }`. The dialog stays until that has worked. */
export function chooseModel(title, open) {
  const problem = h("div.notice.bad", { hidden: true, role: "alert" });
  const choose = reporting(async (choice) => {
    problem.hidden = true;
    try {
      await open(await choice);
      box.close();
    } catch (error) {
      if (!box.open || error.name === "AbortError") throw error;
      problem.hidden = false;
      fill(problem, prose(error.message));
    }
  });
  const send = (files) => files.length && choose(upload(files).then((id) => ({ upload: id })));
  const picker = filePicker(send);
  const hint = "With external data, choose the model and its data files together, or a zip of them.";
  const zone = button(
    [icon("folder"), h("b", "Choose files, or drop them here"), h("small", hint)],
    () => picker.click(),
    {
      kind: "drop-zone",
    },
  );
  const path = h("input#model-path", {
    placeholder: "/path/to/model.onnx",
    "aria-label": "Path of a model",
    spellcheck: false,
    required: true,
    autofocus: true,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    choose({ path: path.value });
  };
  const box = dialog(
    title,
    [zone, picker],
    h("h3", "By path on this machine"),
    h("form.row", { onsubmit }, path, h("button.primary", "Open")),
    problem,
    h("p.muted", "Nothing is uploaded, so this is the quick way for a large model."),
    h("h3", "Samples"),
    h("div.samples", sampleItems(choose)),
  );
  box.ondrop = (event) => {
    event.preventDefault();
    send([...event.dataTransfer.files]);
  };
}

/** A model can be dropped anywhere, unless a part of the page has taken the drop for itself. */
export function acceptDrops() {
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  const mark = (on) => document.body.classList.toggle("dropping", on);
  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    mark(!event.defaultPrevented && !document.querySelector("dialog[open]"));
    event.preventDefault();
  });
  addEventListener("dragleave", (event) => event.relatedTarget || mark(false));
  addEventListener("drop", (event) => {
    mark(false);
    if (!hasFiles(event) || event.defaultPrevented) return;
    event.preventDefault();
    openFiles([...event.dataTransfer.files]);
  });
}

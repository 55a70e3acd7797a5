// The rule file in the editor: opening one, keeping the draft across a reload, and saving it.

import { button, download, fill, h, reporting } from "passlens/dom";
import { EXAMPLES } from "passlens/rules/examples";
import { ofThisTab } from "passlens/storage";

const DRAFT = "passlens rule draft";
const UNTITLED = "my.rules";
const LARGEST_FILE = 1 << 20;

export class RuleFiles {
  applied = new Map(); // the text of each rule file of this run, by name
  #saved = ""; // the text as it was opened or last saved
  #isPlaceholder;

  constructor(code, onOpen) {
    Object.assign(this, { code, onOpen });
    const openFile = reporting((file) => this.#openFile(file));
    const onchange = () => {
      openFile(this.picker.files[0]);
      this.picker.value = "";
    };
    this.picker = h("input#rule-file", { type: "file", hidden: true, onchange });
    document.body.addEventListener("drop", (event) => {
      const { files } = event.dataTransfer;
      if (files.length !== 1 || !files[0].name.endsWith(".rules")) return;
      event.preventDefault(); // or it would be opened as a model
      openFile(files[0]);
    });
    this.menu = h("select#rule-files", {
      ariaLabel: "Rule file or example",
      onchange: () => this.#openChoice(),
    });
    this.controls = [
      this.menu,
      this.picker,
      button("Open…", () => this.picker.click(), { kind: "quiet", title: "Open a rule file" }),
      button("Save", () => this.#save(), { kind: "quiet", title: "Download the text, for --rules" }),
    ];
    const draft = JSON.parse(ofThisTab.getItem(DRAFT));
    this.#isPlaceholder = !draft;
    this.#show(draft?.name ?? UNTITLED, draft?.text ?? Object.values(EXAMPLES)[0]);
    this.#saved = draft?.saved ?? this.#saved;
  }

  get isApplied() {
    return this.applied.get(this.name) === this.code.text;
  }

  keepDraft() {
    this.#isPlaceholder = false;
    ofThisTab.setItem(
      DRAFT,
      JSON.stringify({ name: this.name, text: this.code.text, saved: this.#saved }),
    );
  }

  setApplied(files) {
    this.applied = new Map(files.map(({ name, text }) => [name, text.replace(/\r\n?/g, "\n")]));
    if (this.#isPlaceholder && files.length) this.#show(files[0].name, files[0].text);
    this.#list();
  }

  #show(name, text) {
    this.name = name;
    this.code.text = text;
    this.#saved = this.code.text;
    this.#list();
  }

  #list() {
    const names = [...new Set([this.name, ...this.applied.keys()])];
    const examples = Object.keys(EXAMPLES).map((title) => new Option(title));
    fill(
      this.menu,
      names.map((name) => new Option(name, name)),
      h("optgroup", { label: "Examples" }, examples),
    );
  }

  /** Asks first where that would lose what the user typed. */
  #open(name, text) {
    const isSafe = this.isApplied || [this.#saved, ""].includes(this.code.text);
    if (!isSafe && !confirm(`Discard your changes to ${this.name}?`)) return this.#list();
    this.#show(name, text);
    this.keepDraft();
    this.onOpen();
  }

  #openChoice() {
    const { value, parentElement } = this.menu.selectedOptions[0];
    if (parentElement === this.menu) return this.#open(value, this.applied.get(value));
    // Under a name of its own, so that applying it takes no other file's place.
    let name = UNTITLED;
    for (let number = 2; this.applied.has(name); number++) name = `my-${number}.rules`;
    this.#open(name, EXAMPLES[value]);
  }

  async #openFile(file) {
    if (file.size > LARGEST_FILE)
      throw new Error(`${file.name} is over 1 MB, which is too large for a rule file`);
    this.#open(file.name, await file.text());
  }

  #save() {
    const href = URL.createObjectURL(new Blob([this.code.text], { type: "text/plain" }));
    download(href, this.name.split(/[\\/]/).pop());
    URL.revokeObjectURL(href);
    this.#saved = this.code.text;
    this.keepDraft();
  }
}

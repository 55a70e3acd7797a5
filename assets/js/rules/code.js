// A text area with line numbers, colours and a mark on the line of a mistake.
// The text area itself is transparent, and lies over a copy that carries all of these.

import { h } from "passlens/dom";

const TOKEN = /(#.*)|("[^"]*"?)|(@\w+)|(\b[A-Z]\w*(?=\s*[<(]))|(-?\b\d[\d.e]*)/g;
const KINDS = ["comment", "string", "reference", "operator", "number"];
const MOST_COLOURED = 20000; // characters; a longer text would make typing slow

function coloured(line) {
  const parts = [];
  let end = 0;
  for (const found of line.matchAll(TOKEN)) {
    const kind = KINDS[found.slice(1).findIndex(Boolean)];
    parts.push(line.slice(end, found.index), h(`span.code-${kind}`, found[0]));
    end = found.index + found[0].length;
  }
  return [...parts, line.slice(end)];
}

export class CodeArea {
  constructor(id, label, onEdit) {
    this.copy = h("div.code-copy", { ariaHidden: true });
    this.area = h("textarea", { id, spellcheck: false, wrap: "off", ariaLabel: label });
    this.element = h("div.code-area", h("div.code-sheet", this.copy, this.area));
    this.area.addEventListener("input", () => {
      this.paint();
      onEdit();
    });
  }

  get text() {
    return this.area.value;
  }

  set text(text) {
    this.area.value = text;
    this.area.setSelectionRange(0, 0);
    this.paint();
    this.element.scrollTo(0, 0);
  }

  get caretLine() {
    return this.text.slice(0, this.area.selectionStart).split("\n").length;
  }

  paint() {
    const plain = this.text.length > MOST_COLOURED;
    const lines = document.createDocumentFragment();
    for (const line of this.text.split("\n")) {
      lines.append(h("div.code-line", plain ? line : coloured(line)));
    }
    this.copy.replaceChildren(lines);
  }

  markMistake(line) {
    this.copy.querySelector(".mistaken")?.classList.remove("mistaken");
    this.copy.children[line - 1]?.classList.add("mistaken");
  }

  goTo(line) {
    const start = this.text.split("\n", line - 1).reduce((sum, each) => sum + each.length + 1, 0);
    this.area.focus({ preventScroll: true });
    this.area.setSelectionRange(start, start);
    this.copy.children[line - 1]?.scrollIntoView({ block: "nearest", inline: "start" });
  }
}

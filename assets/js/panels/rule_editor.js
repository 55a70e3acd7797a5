// The rule editor: type or open rules, see where they would apply, then run with them.

import { button, fill, h, toast } from "passlens/dom";
import { leave, page } from "passlens/page";
import { CodeArea } from "passlens/rules/code";
import { RuleFiles } from "passlens/rules/files";
import { counted, Findings } from "passlens/rules/findings";
import { OWN } from "passlens/run-kinds";
import { ask } from "passlens/server";
import { addMenuItem, addTab } from "passlens/ui/slots";

const TYPING_PAUSE = 250; // ms

class RuleEditor {
  #turn = 0; // a reply counts only if nothing was typed or asked since
  #timer = 0;
  #isSound = false;
  #applying = null; // the Apply whose run is awaited
  #failure = ""; // of the last Apply; a check that answers later knows nothing of it

  constructor() {
    const [onShow, onHide] = [() => this.#setShown(true), () => this.#setShown(false)];
    this.tab = addTab({ id: "rules", title: "Rules", order: 50, wide: true, only: OWN, onShow, onHide });
    this.code = new CodeArea("rule-text", "Rules in ONNX text", () => this.#edited());
    this.files = new RuleFiles(this.code, () => {
      this.#failure = "";
      return this.tab.shown ? this.#check("always") : this.tab.show();
    });
    this.findings = new Findings({
      onRule: (rule) => this.code.goTo(rule.line),
      onStage: () => this.#check("always"),
    });
    this.status = h("div#rule-status", { role: "status" });
    this.remove = button("Remove", () => this.#apply(""), {
      id: "rule-remove",
      title: "Run again without this file",
    });
    this.apply = button("Apply", () => this.#apply(this.code.text), {
      id: "rule-apply",
      kind: "primary",
      title: "Run again with these rules (Ctrl+Enter)",
    });
    const cancel = button("Cancel", () => this.#cancel(), { id: "rule-cancel" });
    this.running = h("div.row.muted", h("span.spinner"), "Running the passes again…", cancel);
    const toolbar = h(
      "div.rule-toolbar",
      this.files.controls,
      h("span.rule-spacer"),
      this.remove,
      this.apply,
    );
    this.tab.body.append(
      h("div.rule-editor", toolbar, this.code.element, this.status, this.findings.element),
    );

    this.code.area.onclick = () => this.findings.follow(this.code.caretLine);
    this.code.area.onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.apply.click();
    };
    addMenuItem("Open a rule file…", () => this.files.picker.click());
    page.on("run", () => this.#forgetRun());
    this.tab.on("run", () => this.#adoptRun());
  }

  #setShown(isShown) {
    this.findings.isShown = isShown;
    this.findings.light();
    if (isShown) this.#check("always");
  }

  #forgetRun() {
    this.#stopApplying();
    this.#failure = "";
    this.findings.expire();
  }

  async #adoptRun() {
    const { files } = await page.get("rule-files").catch(() => ({ files: [] }));
    this.files.setApplied(files);
    this.#showButtons();
    if (this.tab.shown) this.#check("never");
  }

  #edited() {
    this.#failure = "";
    this.files.keepDraft();
    this.#showButtons();
    this.#turn += 1;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#check("if changed"), TYPING_PAUSE);
  }

  /** `move` says when the page is to go to the first match. */
  async #check(move) {
    const turn = ++this.#turn;
    const { findings, code } = this;
    const request = { name: this.files.name, text: code.text, optimized: Boolean(findings.stage.value) };
    findings.element.ariaBusy = true;
    const reply = await page.post("try-rules", request).catch((error) => ({ error: error.message }));
    if (turn !== this.#turn) return;
    findings.element.ariaBusy = false;
    this.#isSound = Boolean(reply.rules?.length) && !reply.error;
    this.#showButtons();
    this.#showStatus(reply);
    code.markMistake(reply.mistake?.line ?? 0);
    if (!reply.rules) return findings.expire();
    const changed = findings.show(reply, code.caretLine);
    if (move === "always" || (move === "if changed" && changed)) findings.revealFirst();
  }

  #showButtons() {
    const { isApplied, applied, name } = this.files;
    this.remove.hidden = !applied.has(name);
    this.apply.textContent = isApplied ? "Applied" : "Apply";
    this.apply.disabled = isApplied || !this.#isSound || Boolean(this.#applying);
    this.remove.disabled = Boolean(this.#applying);
  }

  #showStatus({ mistake, error, warnings = [], rules }) {
    const link =
      mistake && button(`Line ${mistake.line}`, () => this.code.goTo(mistake.line), { kind: "rule-line" });
    fill(
      this.status,
      this.#applying && this.running,
      mistake && h("div.notice.bad", h("span", link, `: ${mistake.cause}`)),
      (error || this.#failure) && h("div.notice.bad", error || this.#failure),
      warnings.map((text) => h("div.notice.warn", text)),
      rules?.length === 0 &&
        h("p.muted", "Type a rule, open a file, or take an example from the list above."),
    );
  }

  /** The old run stays on the page until the new one is through: these rules may undo a built-in one. */
  async #apply(text) {
    const { name } = this.files;
    const mine = (this.#applying = {});
    this.#failure = "";
    this.#showButtons();
    fill(this.status, this.running);
    try {
      const { run } = await ask(page.run, "apply-rules", { json: { name, text } });
      let answer = null;
      while (!answer && this.#applying === mine) ({ answer } = await ask(run, "rule-steps", { json: { name } }));
      if (this.#applying !== mine) return leave(run);
      this.#stopApplying();
      this.findings.stage.value = "";
      await page.openRun(run, { step: answer.first });
      if (page.run !== run) return this.#showButtons();
      const made = counted(answer.count, "step", "steps");
      toast(text ? `${name} made ${made}.` : `Ran again without ${name}.`, "good");
    } catch (error) {
      if (this.#applying && this.#applying !== mine) return;
      this.#stopApplying();
      this.#failure = error.message;
      this.#showStatus({});
      this.#showButtons();
    }
  }

  #cancel() {
    this.#stopApplying();
    this.#showButtons();
    this.apply.focus();
  }

  #stopApplying() {
    this.#applying = null;
    this.running.remove();
  }
}

if (!page.offline) new RuleEditor();

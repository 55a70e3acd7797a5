// The state of this tab, and the one place where panels read it, change it and hear of changes.
//
// Events: run, renamed (the same steps have become another run), steps (more have arrived), finished,
// progress, step, select, details, lights, reveal, filter, place, theme, measured (a compiler has given its verdict).

import { byId, h, toast } from "passlens/dom";
import { clamp } from "passlens/format";
import { nameIn } from "passlens/names";
import { rangeOf } from "passlens/range";
import { ask } from "passlens/server";
import { offline } from "passlens/settings";
import { colour, onTheme } from "passlens/theme";
import { isTranspose, livesAtEnds, Trace } from "passlens/trace";

const NEVER = new Promise(() => {});

class Page {
  offline = offline;
  colour = colour;
  run = ""; // its id on the server
  isHome = true; // the run that the server was started on
  about = null; // name, passes and options
  trace = new Trace();
  totals = []; // [nodes, Transposes, bytes] after each step; with a target, as target/deployment.js has them
  /** @type {any} */
  target = null; // its forecast, once the run is finished
  finished = false;
  cancelled = false;
  activity = ""; // what the server is doing for the run that is shown
  step = 0;
  awaited = 0; // a step that was asked for before the passes had got there
  /** @type {number | null} */
  from = null; // with it, steps `from + 1` to `step` show as one change
  change = null; // what is shown: a step, or that range
  view = "changes";
  selected = null;
  lights = new Map();
  overlays = new Map();

  #listeners = new Map();
  #opening = null;
  #attempt = ""; // changes when the server has to make the run again
  #cancelling = null;
  #plotly = null;

  get last() {
    return this.trace.last;
  }

  get options() {
    return this.about.options;
  }

  /** The fidelity of the steps. Panels ask through run-kinds.js. */
  get isForeign() {
    return this.about.foreign;
  }

  get isRange() {
    return this.change.index - this.change.from > 1;
  }

  /** Whether just these steps are shown. */
  shows(first, last) {
    return this.change.from === first - 1 && this.step === last;
  }

  /** The steps after which the nodes in view exist: one, or two in the changes view. */
  get span() {
    const before = this.change?.from ?? 0;
    return [this.view === "after" ? this.step : before, this.view === "before" ? before : this.step];
  }

  on(names, listener) {
    for (const name of names.split(" "))
      this.#listeners.set(name, [...(this.#listeners.get(name) ?? []), listener]);
  }

  emit(name, detail) {
    for (const listener of this.#listeners.get(name) ?? []) {
      try {
        listener(detail);
      } catch (error) {
        reportError(error); // one broken panel must not stop the others
      }
    }
  }

  /** @type {(step: number, how?: { view?: string, from?: number | null }) => void} */
  goTo(step, { view = this.view, from = null } = {}) {
    const earlier = this.change;
    this.#aimAt(step, from);
    if (earlier === this.change && view === this.view) return;
    this.view = view;
    this.emit("step", { from: earlier.index, isSameChange: earlier === this.change });
  }

  showRange(first, last) {
    this.goTo(last, { from: first - 1, view: "changes" });
  }

  setView(view) {
    this.goTo(this.step, { view, from: this.from });
  }

  select(key) {
    this.selected = this.trace.versions.has(key) ? key : null;
    this.emit("select");
  }

  /** Opens the groups around these nodes and moves the view to them. */
  reveal(keys) {
    this.emit("reveal", keys);
  }

  /** Replaces an owner's highlights: `[{ keys, name, tone, label, tag }]`. */
  light(owner, lights, { reveal = false } = {}) {
    if (!lights.length && !this.lights.has(owner)) return;
    if (lights.length) this.lights.set(owner, lights);
    else this.lights.delete(owner);
    this.emit("lights");
    if (reveal) this.reveal(lights.flatMap((light) => [...light.keys]));
  }

  /** Replaces an owner's colourings of the graph, as graph/overlays.js describes them. */
  overlay(owner, overlays) {
    if (!overlays.length && !this.overlays.has(owner)) return;
    if (overlays.length) this.overlays.set(owner, overlays);
    else this.overlays.delete(owner);
    this.emit("lights");
  }

  /** Selects a node and shows it, at the nearest step that has it. */
  visit(key) {
    const versions = this.trace.versions.get(key);
    const isIn = (span) => livesAtEnds(this.trace.nodeIn(key, span), ...span);
    if (!isIn(this.span)) {
      const nearest = this.span[0] < versions[0].born ? versions[0].born : versions.at(-1).died;
      if (isIn([this.change.from, this.step])) this.setView("changes");
      else this.goTo(nearest, { view: "changes" });
    }
    this.select(key);
    this.reveal([key]);
  }

  nodeLink(key, tone = "") {
    const node = this.trace.nodeAt(key, this.step);
    if (!node) return h("span.chip.muted", "a constant");
    const name = node.label.includes(node.op) || node.key < 0 ? "" : h("b", node.op);
    const className = `chip ${tone || (isTranspose(node) ? "transpose" : "")}`;
    const title = `${node.op} ${node.label}`;
    return h(
      "button",
      { type: "button", className, title, onclick: () => this.visit(key) },
      name,
      nameIn(this.trace, this.change, node),
    );
  }

  stepLink(step) {
    return h("button.chip", { type: "button", onclick: () => this.goTo(step) }, `step ${step}`);
  }

  get(name, query) {
    return this.#ask(name, { query });
  }

  post(name, json = {}) {
    return this.#ask(name, { json });
  }

  async rerun(changes, { step = 0 } = {}) {
    await this.openRun((await this.post("rerun", changes)).run, { step });
  }

  /** Ends the passes. What they have made so far is another run, so other tabs keep theirs. */
  async cancel() {
    const renaming = this.post("cancel").then(({ run }) => run === this.run || this.rename(run));
    this.#cancelling = renaming.catch(() => {});
    await renaming;
  }

  rename(run) {
    Object.assign(this, { run, isHome: false });
    this.emit("renamed");
  }

  /** Shows another run once its graph has arrived. If it fails before that, the open one stays. */
  async openRun(id, { step = 0, from = null, view = "changes", node = null } = {}) {
    const opening = (this.#opening = { id });
    const cancel = () => {
      this.#opening = null;
      this.emit("progress", null);
      leave(id);
    };
    let reply = { activity: "reading the model" };
    try {
      while (!reply.about) {
        this.emit("progress", { text: reply.activity, cancel: this.about && cancel });
        reply = await ask(id, "feed", { query: { start: 0 } });
        if (this.#opening !== opening) return;
      }
    } finally {
      if (this.#opening === opening) this.emit("progress", null);
    }
    if (this.about && !this.finished && !this.isHome && reply.id !== this.run) leave(this.run);
    byId("toast")?.remove();
    Object.assign(this, {
      run: reply.id,
      isHome: id === "home",
      about: reply.about,
      trace: new Trace(),
      change: null,
      view,
    });
    [this.#attempt, this.#cancelling] = [reply.attempt, null];
    this.lights.clear();
    for (const owner of ["target", "dash"]) this.overlays.delete(owner);
    this.#take(reply);
    this.#aimAt(step, from);
    this.selected = this.trace.versions.has(node) ? node : null;
    this.emit("run");
    if (this.finished) this.emit("finished");
    else this.#follow();
  }

  plotly() {
    this.#plotly ??= new Promise((resolve, reject) => {
      const src = offline ? byId("plotly-source").textContent : "/plotly.min.js";
      const onerror = () => reject(new Error("the plotting library did not load; reload the page"));
      document.head.append(h("script", { src, onerror, onload: () => resolve(window.Plotly) }));
    });
    return this.#plotly;
  }

  #aimAt(step, from) {
    const isComplete = this.finished && !this.cancelled;
    this.step = clamp(step, 0, this.last);
    this.awaited = isComplete || step <= this.last ? 0 : step;
    this.from = from !== null && from < (this.awaited || this.step) - 1 ? from : null;
    if (this.from === null || this.from >= this.step - 1) this.change = this.trace.steps[this.step];
    else if (this.change?.from !== from || this.change.index !== this.step)
      this.change = rangeOf(this.trace, from, this.step);
  }

  async #follow() {
    try {
      while (!this.finished) {
        const reply = await this.get("feed", { start: this.trace.steps.length });
        await this.#cancelling;
        // Another tab has cancelled the passes that we shared, so the server starts ours again.
        if (reply.attempt !== this.#attempt) return await this.#reopen();
        this.#take(reply);
        this.emit("steps");
        if (this.awaited && (this.awaited <= this.last || this.finished))
          this.goTo(this.awaited, { from: this.from });
      }
      this.emit("finished");
    } catch (error) {
      this.activity = "";
      this.emit("steps");
      toast(error.message);
    }
  }

  async #reopen() {
    const place = { step: this.awaited || this.step, from: this.from, view: this.view, node: this.selected };
    await this.openRun(this.isHome ? "home" : this.run, place);
  }

  #take({
    entries,
    totals = this.totals,
    finished = false,
    cancelled = false,
    activity,
    shapes = [],
    layouts,
    target = null,
  }) {
    for (const entry of entries) this.trace.add(entry);
    for (const [id, shape] of shapes) this.trace.values.get(id).shape = shape;
    for (const [id, layout, conversion] of layouts?.nodes ?? []) {
      Object.assign(this.trace.nodes.get(id) ?? {}, { layout, conversion });
    }
    for (const [id, layout] of layouts?.values ?? []) this.trace.values.get(id).layout = layout;
    Object.assign(this, { totals, target, finished, cancelled, activity: finished ? "" : activity });
  }

  async #ask(name, parts) {
    const trace = this.trace;
    const reply = ask(this.run, name, parts);
    await reply.catch(() => {});
    return trace === this.trace ? reply : NEVER;
  }
}

/** Tells the server that this tab no longer waits for a run. */
export const leave = (run) => ask(run, "leave", { json: {} }).catch(() => {});

export const page = new Page();

onTheme(() => page.emit("theme"));

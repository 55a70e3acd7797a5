// The graph on the page. It follows the step, opens groups, and lays out anew only when it must.

import { byId } from "passlens/dom";
import { Ahead } from "passlens/graph/ahead";
import { Camera } from "passlens/graph/camera";
import { Canvas } from "passlens/graph/canvas";
import {
  changedKeys,
  gapsAt,
  gapsBeside,
  isolate,
  keysOf,
  leadingKeys,
  neighboursOf,
  MOST_ISOLATED,
  stretchFrom,
  swapsNodes,
} from "passlens/graph/focus";
import { Folding } from "passlens/graph/folding";
import { Minimap } from "passlens/graph/minimap";
import { CHANGES, composeScene, overlaps } from "passlens/graph/scene";
import { frameTab } from "passlens/graph/trimmings";
import { page } from "passlens/page";

const FEW_READERS = 40; // a step that changes the constants of more nodes is about no place in particular

const FEW_GROUPS = 3; // a range that changes more is shown on the folded graph
const FEW_GAPS = 0.15;
const MOST_AT_ONCE = 600; // boxes
const MOST_TO_MOVE = 100;
const PAUSE = 60; // ms between a painted step and work for the next; a held key leaves none

export class Stage {
  isolated = false; // only the nodes of the step are drawn
  showsWholeStep = true;
  lights = [];
  overlays = [];
  #arrangement = null;
  #ahead = new Ahead();
  #turn = 0;
  #avoided = [];
  #visits = 0;

  constructor(cy) {
    this.canvas = new Canvas(cy);
    this.camera = new Camera(cy);
    this.minimap = new Minimap(byId("minimap"), this.canvas, this.camera);
    page.on("run steps", () => (this.#avoided = avoidedLights()));
    page.on("run", () => this.#start());
    page.on("step", ({ from, isSameChange }) => (isSameChange ? this.#changeView() : this.#follow(from)));
    page.on("finished", () => this.#arrangement.isFinal || this.tidy());
    page.on("finished step", (move) => {
      const turn = ++this.#turn;
      const work = () => turn === this.#turn && this.#layOutAhead(page.step === move?.from - 1 ? -1 : 1);
      requestAnimationFrame(() => setTimeout(work, PAUSE));
    });
    page.on("select lights", () => this.draw());
    page.on("reveal", (keys) => this.#show(keys));
    page.on("theme", () => {
      this.canvas.restyle();
      this.draw();
    });
    cy.on("tap", (event) => this.#onTap(event));
    cy.on("mousemove", (event) => {
      const hit = this.#hitAt(event.position);
      cy.container().style.cursor = hit ? "pointer" : "";
      cy.container().title = hit?.node?.label ?? "";
    });
  }

  get scene() {
    return this.canvas.scene;
  }

  get canIsolate() {
    const { length } = keysOf(page.change);
    return length > 0 && !(page.isRange && length > MOST_ISOLATED);
  }

  get gaps() {
    const { stretch } = this.#arrangement;
    if (page.isRange) return stretch.from < stretch.to ? gapsBeside(page.trace, page.change, page.view) : 0;
    return gapsAt(page.trace, stretch, page.step);
  }

  draw() {
    if (!this.#arrangement) return;
    const { change, span, selected } = page;
    const lights = (this.lights = [...this.#avoided, ...[...page.lights.values()].flat()]);
    const overlays = (this.overlays = [...page.overlays.values()].flat());
    const scene = composeScene(this.#arrangement, { change, span, selected, lights, overlays });
    // A folded graph is laid out anew at many steps, and moving an element costs more than all else.
    this.canvas.show(scene, scene.boxes.length > (this.folding.isUnfolded ? MOST_AT_ONCE : MOST_TO_MOVE));
    this.minimap.draw();
    page.emit("drawn");
  }

  /** Closes the gaps that removed nodes have left. */
  tidy() {
    this.#arrange(this.#stretch());
    this.draw();
  }

  fit() {
    this.camera.fit([...this.scene.boxes, ...this.scene.frames]);
  }

  showStep() {
    this.#revealChange();
    this.tidy();
    this.#frameStep(true);
  }

  /** Moves on to the changes that lie below the window, and from the last ones back to the first. */
  showMoreChanges() {
    const below = this.#changedBoxes().filter((box) => box.bottom > this.canvas.window.bottom - 40);
    this.camera.frame(below.length ? below : this.#changedBoxes());
  }

  setIsolated(isolated) {
    this.isolated = isolated;
    this.#revealChange();
    this.tidy();
    this.#frameStep(false);
    page.emit("isolated");
  }

  setFolded(folded) {
    if (folded) this.folding.foldAll(firstStep());
    else this.folding.unfoldAll();
    this.tidy();
    this.camera.start(this.scene.boxes);
    this.camera.frame(this.#changedBoxes(), { glide: false });
  }

  toggle(group) {
    const anchor = this.#arrangement.find(`g${group.index}`);
    this.folding.toggle(group.index);
    this.#arrange(this.#arrangement.stretch, anchor);
    this.draw();
    const { box } = this.#arrangement.find(anchor.id) ?? anchor;
    if (box.top < this.canvas.window.top) this.camera.frame([box]);
  }

  #start() {
    this.folding = new Folding(page.trace);
    this.#arrangement = null;
    if (page.selected) this.#reveal([page.selected]);
    else this.#revealChange();
    this.tidy();
    this.camera.start(this.scene.boxes);
    this.#frameStep(false);
    if (page.selected) this.camera.frame(this.#boxesOf([page.selected]), { glide: false });
  }

  #changeView() {
    const { from, to } = this.#arrangement.stretch;
    if (isSwap() || (page.isRange && (from === to || this.gaps > FEW_GAPS))) this.tidy();
    else this.draw();
  }

  #follow(from) {
    const { step } = page;
    const { stretch, only } = this.#arrangement;
    const opened = this.#revealChange();
    const covered = !page.isRange && covers(stretch, step);
    // After a leap nobody looks for a node in its old place, so that is the time to close gaps.
    const leapt = Math.abs(step - from) > 1 && this.gaps > FEW_GAPS;
    const isNew = !covered || leapt || opened || only || this.isolated;
    if (isNew) this.#arrange(this.#stretch(step === from - 1 ? -1 : 1));
    this.canvas.fillAfter(() => {
      this.draw();
      if (step === 0 && (from > 1 || only)) this.camera.start(this.scene.boxes);
      this.#frameStep(!isNew); // a glide helps only across a drawing that stayed
    });
  }

  #layOutAhead(direction) {
    const { trace } = page;
    const next = trace.steps[page.step + direction];
    const isQuick = !this.folding.isUnfolded && this.scene.boxes.length <= MOST_AT_ONCE;
    if (!next || !page.finished || this.isolated || !isQuick) return;
    const folding = this.folding.copy();
    const opens = folding.reveal(nodesOf(focusKeys(next), [next.from, next.index]), next.index);
    if (!opens && covers(this.#arrangement.stretch, next.index)) return;
    const stretch = stretchFrom(trace, next.index, direction, true);
    this.#ahead.prepare({ trace, stretch, stateOf: folding.states(stretch.now + 1) });
  }

  #frameStep(glide) {
    const step = page.change;
    const changed = this.#itemsOf(changedKeys(step));
    const boxes = focusKeys().length ? changed.map((item) => item.box) : [];
    const context = this.#arrangement.only
      ? this.scene.boxes
      : this.#boxesOf([...step.matched, ...step.readers]);
    const leading = this.#boxesOf(leadingKeys(page.trace, step, page.span));
    const neighbours = neighboursOf(this.scene, changed);
    const shown = this.camera.frame(boxes, { neighbours, context, leading, others: this.scene.boxes, glide });
    this.showsWholeStep = !shown || [...boxes, ...this.#boxesOf(step.matched)].every((box) => overlaps(box, shown));
  }

  #show(keys) {
    const { only } = this.#arrangement;
    if (only && keys.some((key) => !only.has(key))) this.setIsolated(false);
    if (this.#reveal(keys)) {
      this.#arrange(this.#arrangement.stretch);
      this.draw();
    }
    this.camera.frame(this.#boxesOf(keys));
  }

  #revealChange() {
    const isSpread = page.isRange && new Set(nodesOf(focusKeys()).map((node) => node.group)).size > FEW_GROUPS;
    if (!isSpread || this.folding.isUnfolded) return this.#reveal(focusKeys());
    this.folding.foldAll(firstStep());
    return true;
  }

  #reveal(keys) {
    return this.folding.reveal(nodesOf(keys), firstStep());
  }

  #stretch(direction = 1) {
    const { step } = page;
    if (page.isRange) return { from: page.span[0], to: page.span[1], now: page.span[0], endsOnly: true };
    if (page.view === "after" && isSwap()) return { from: step, to: step, now: step };
    return stretchFrom(page.trace, step, direction, !this.folding.isUnfolded);
  }

  /** Lays out anew, so that `anchor`, or else what is in the middle of the window, stays where it is. */
  #arrange(stretch, anchor) {
    const earlier = this.#arrangement;
    const next =
      this.isolated && this.canIsolate
        ? isolate(page.trace, page.change)
        : this.#ahead.take({ trace: page.trace, stretch, stateOf: this.folding.states(sizingStep(stretch)) });
    this.#arrangement = Object.assign(next, { isFinal: page.finished });
    if (!earlier) return;
    const { x, y } = this.camera.centre;
    const distance = (box) => Math.hypot(box.x - x, box.y - y);
    const nearest = [...this.scene.boxes, ...this.scene.frames].sort((a, b) => distance(a) - distance(b));
    const kept = [anchor, ...nearest].find((each) => each && next.find(each.id) && earlier.find(each.id));
    if (kept) next.alignWith(earlier.find(kept.id));
  }

  #itemsOf(keys) {
    return [...new Set(nodesOf(keys).map((node) => this.#arrangement.itemOf(node)))].filter(Boolean);
  }

  #boxesOf(keys) {
    return this.#itemsOf(keys).map((item) => item.box);
  }

  #changedBoxes() {
    return this.scene.boxes.filter((box) => CHANGES.some((name) => box.classes.has(name)));
  }

  #hitAt({ x, y }) {
    const holds = (box) => box.left <= x && x <= box.right && box.top <= y && y <= box.bottom;
    return this.scene.boxes.find(holds) ?? this.scene.frames.findLast((frame) => holds(frameTab(frame)));
  }

  #onTap({ position, target }) {
    const hit = this.#hitAt(position ?? target.position());
    if (hit?.group) this.toggle(hit.group);
    else if (hit?.ends) page.visit(hit.ends[this.#visits++ % hit.ends.length]);
    else page.select(hit?.node.key);
  }
}

const nodesOf = (keys, span = page.span) => keys.map((key) => page.trace.nodeIn(key, span)).filter(Boolean);

const covers = ({ from, to, endsOnly }, step) => !endsOnly && from <= Math.max(step - 1, 0) && step <= to;

const isSwap = () => swapsNodes(page.trace, page.change);

const firstStep = () => Math.min(page.change.from + 1, page.step);

/** The step whose sizes decide which groups are worth a frame. All views of a range have the same groups. */
const sizingStep = (stretch) => (page.isRange ? firstStep() : stretch.now + 1);

function focusKeys(step = page.change) {
  return step.onlyConstants && step.matched.length > FEW_READERS ? [] : keysOf(step);
}

function avoidedLights() {
  const ops = new Set(page.options.avoid_ops);
  if (!ops.size) return [];
  const nodes = [...page.trace.nodes.values()].filter((node) => node.kind === "op" && ops.has(node.op));
  return [{ keys: new Set(nodes.map((node) => node.key)), name: "avoided", tone: "bad", label: "to avoid" }];
}

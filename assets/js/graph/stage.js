// The graph on the page. It follows the step, opens groups, and lays out anew only when it must.

import { byId } from "passlens/dom";
import { Arrangement } from "passlens/graph/arrangement";
import { Camera } from "passlens/graph/camera";
import { Canvas } from "passlens/graph/canvas";
import { Folding } from "passlens/graph/folding";
import { Minimap } from "passlens/graph/minimap";
import { CHANGES, composeScene } from "passlens/graph/scene";
import { frameTab } from "passlens/graph/trimmings";
import { page } from "passlens/page";
import { lives } from "passlens/trace";

const ROOM_FOR_NEW = 0.35; // the share of a drawing that may be kept free for nodes of other steps
const LEAST_ROOM = 40;
const FEW_REWIRED = 40;

export class Stage {
  byLayout = false;
  #arrangement = null;
  #visits = 0;

  constructor(cy) {
    this.canvas = new Canvas(cy);
    this.camera = new Camera(cy);
    this.minimap = new Minimap(byId("minimap"), this.canvas, this.camera);
    page.on("run", () => this.#start());
    page.on("step", ({ from }) => this.#follow(from));
    page.on("finished", () => this.#arrangement.isFinal || this.tidy());
    page.on("select lights", () => this.draw());
    page.on("reveal", (keys) => this.#show(keys));
    page.on("theme", () => {
      this.canvas.restyle();
      this.draw();
    });
    cy.on("tap", (event) => this.#onTap(event.position));
    cy.on("mousemove", (event) => {
      const hit = this.#hitAt(event.position);
      cy.container().style.cursor = hit ? "pointer" : "";
      cy.container().title = hit?.node?.label ?? "";
    });
  }

  get scene() {
    return this.canvas.scene;
  }

  draw() {
    const avoided = new Set(page.options.avoid_ops);
    const lights = [...page.lights.values()].flat();
    if (avoided.size) {
      const nodes = [...page.trace.nodes.values()].filter((node) => node.key > 0 && avoided.has(node.op));
      lights.unshift({ keys: new Set(nodes.map((node) => node.key)), name: "avoided", tone: "bad", label: "to avoid" });
    }
    const { step, span, selected } = page;
    this.lights = lights;
    this.canvas.show(composeScene(this.#arrangement, { step, span, selected, lights, byLayout: this.byLayout }));
    this.minimap.draw();
    page.emit("drawn");
  }

  /** Closes the gaps that removed nodes have left. */
  tidy() {
    this.#arrange(stretchFrom(page.step, 1));
    this.draw();
  }

  fit() {
    this.camera.fit([...this.scene.boxes, ...this.scene.frames]);
  }

  showStep() {
    this.#show(focusOf(page.trace.steps[page.step]));
  }

  /** Moves on to the changes that lie below the window, and from the last ones back to the first. */
  showMoreChanges() {
    const changed = this.scene.boxes.filter((box) => CHANGES.some((name) => box.classes.has(name)));
    const below = changed.filter((box) => box.bottom > this.canvas.window.bottom - 40);
    this.camera.frame(below.length ? below : changed);
  }

  setFolded(folded) {
    if (folded) this.folding.foldAll(page.step);
    else this.folding.unfoldAll();
    this.#arrange(this.#arrangement.stretch);
    this.draw();
    const changed = this.scene.boxes.filter((box) => CHANGES.some((name) => box.classes.has(name)));
    if (changed.length) this.camera.frame(changed, { glide: false });
    else this.camera.start(this.scene.boxes);
  }

  #start() {
    this.folding = new Folding(page.trace);
    this.#arrangement = null;
    const keys = page.selected ? [page.selected] : focusOf(page.trace.steps[page.step]);
    this.folding.reveal(nodesOf(keys), page.step);
    this.#arrange(stretchFrom(page.step, 1));
    this.draw();
    this.camera.start(this.scene.boxes);
    this.camera.frame(this.#boxesOf(keys), { glide: false });
  }

  #follow(from) {
    const { step, trace } = page;
    const keys = focusOf(trace.steps[step]);
    const { stretch } = this.#arrangement;
    const opened = step !== from && this.folding.reveal(nodesOf(keys), step);
    const covered = stretch.from <= Math.max(step - 1, 0) && step <= stretch.to;
    // After a leap nobody looks for a node in its old place, so that is the time to close gaps.
    const leapt = Math.abs(step - from) > 1 && isSparse(stretch, step);
    if (!covered || leapt) this.#arrange(stretchFrom(step, step === from - 1 ? -1 : 1));
    else if (opened) this.#arrange(stretch);
    this.draw();
    if (step === from) return;
    if (step === 0 && from > 1) this.camera.start(this.scene.boxes);
    else this.camera.frame(this.#boxesOf(keys));
  }

  #show(keys) {
    if (this.folding.reveal(nodesOf(keys), page.step)) {
      this.#arrange(this.#arrangement.stretch);
      this.draw();
    }
    this.camera.frame(this.#boxesOf(keys));
  }

  /** Lays out anew, so that `anchor`, or else what is in the middle of the window, stays where it is. */
  #arrange(stretch, anchor) {
    const earlier = this.#arrangement;
    const next = (this.#arrangement = new Arrangement(page.trace, this.folding.isOpen, stretch));
    next.isFinal = page.finished;
    if (!earlier) return;
    const { x, y } = this.camera.centre;
    const distance = (box) => Math.hypot(box.x - x, box.y - y);
    const kept = [...this.scene.boxes, ...this.scene.frames].filter((box) => next.find(box.id));
    anchor ??= kept.sort((a, b) => distance(a) - distance(b))[0];
    if (anchor) next.alignWith(earlier.find(anchor.id));
  }

  #boxesOf(keys) {
    const items = new Set(nodesOf(keys).map((node) => this.#arrangement.itemOf(node)));
    return [...items].filter(Boolean).map((item) => item.box);
  }

  #hitAt({ x, y }) {
    const holds = (box) => box.left <= x && x <= box.right && box.top <= y && y <= box.bottom;
    const tabOf = (frame) => frameTab(frame, this.canvas.topBelowToolbar + 20 * (frame.group.depth - 1));
    return this.scene.frames.findLast((frame) => holds(frame) && holds(tabOf(frame))) ?? this.scene.boxes.find(holds);
  }

  #onTap(position) {
    const hit = position && this.#hitAt(position);
    if (hit?.group) {
      this.folding.toggle(hit.group.index);
      this.#arrange(this.#arrangement.stretch, hit);
      this.draw();
      if (hit.top < this.canvas.window.top) this.camera.frame([this.#arrangement.find(hit.id).box]);
    } else if (hit?.ends) {
      page.visit(hit.ends[this.#visits++ % hit.ends.length]);
    } else {
      page.select(hit?.node.key);
    }
  }
}

const nodesOf = (keys) => keys.map((key) => page.trace.nodeAt(key, page.span[1])).filter(Boolean);

/** The nodes that a step is about. One that only swaps constants is about their readers. */
function focusOf(step) {
  const keys = [...new Set([...step.removed, ...step.added, ...step.edited, ...step.matched])];
  return keys.length || step.rewired.length > FEW_REWIRED ? keys : step.rewired;
}

const aliveAt = (step) => [...page.trace.nodes.values()].filter((node) => lives(node, step)).length;

/** The steps that one layout serves: from here on, for as long as few nodes need room kept for them. */
function stretchFrom(step, direction) {
  const { steps } = page.trace;
  const stretch = { from: Math.max(step - 1, 0), to: step, now: Math.max(step - 1, 0) };
  let room = Math.max(LEAST_ROOM, ROOM_FOR_NEW * aliveAt(stretch.now));
  if (direction > 0) {
    while (stretch.to < page.last && (room -= steps[stretch.to + 1].added.length) >= 0) stretch.to++;
  } else {
    while (stretch.from > 0 && (room -= steps[stretch.from].removed.length) >= 0) stretch.from--;
  }
  return stretch;
}

function isSparse(stretch, step) {
  const gone = page.trace.steps.slice(stretch.from + 1, step).reduce((sum, each) => sum + each.removed.length, 0);
  return gone > 0.15 * aliveAt(step);
}

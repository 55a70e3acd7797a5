// The graph on the page. A step that can be read where it stands is shown in place, and any other on its own.

import { byId } from "passlens/dom";
import { Camera } from "passlens/graph/camera";
import { Canvas } from "passlens/graph/canvas";
import { excerptOf } from "passlens/graph/excerpt";
import { changedKeys, keysOf, leadingKeys, neighboursOf, swapsNodes } from "passlens/graph/focus";
import { Minimap } from "passlens/graph/minimap";
import { nearestPlace, placesOf } from "passlens/graph/places";
import { boundsOf, composeScene } from "passlens/graph/scene";
import { frameTab } from "passlens/graph/trimmings";
import { WholeGraph } from "passlens/graph/whole-graph";
import { page } from "passlens/page";

const FEW_READERS = 40; // a step that changes the constants of more nodes is about no place in particular

const MOST_AT_ONCE = 200; // boxes; of more, Cytoscape gets only those near the window
const MOST_TO_MOVE = 100;
const PAUSE = 50; // ms
const ABOUT_THE_STEP = new Set(["range", "breakpoint", "target", "layouts"]); // owners of lights and overlays

export class Stage {
  lights = [];
  overlays = [];
  places = []; // where the step makes its changes
  place = 0; // the one that is shown
  showsAllPlaces = false; // the step fits where it is
  #whole = null;
  #excerpt = null; // the step on its own, while it is shown so
  #left = null; // where the camera was on the whole graph, meanwhile
  #wanted = []; // the nodes that the place was chosen for
  #owners = new Set();
  #avoided = [];
  #visits = 0;

  /** `filtered(change)` gives those of its nodes that the user has filtered for. */
  constructor(cy, filtered) {
    this.filtered = filtered;
    this.canvas = new Canvas(cy);
    this.camera = new Camera(cy, () => this.#excerpt && this.#showAlone());
    this.minimap = new Minimap(byId("minimap"), this.canvas, this.camera);
    page.on("run steps", () => (this.#avoided = avoidedLights()));
    page.on("run", () => this.#start());
    page.on("step", ({ from, isSameChange }) => (isSameChange ? this.#changeView() : this.#follow(from)));
    page.on("finished", () => this.#whole.isFinal || this.tidy());
    page.on("filter", () => this.#turnToFiltered());
    page.on("select", () => this.draw());
    page.on("lights", () => this.#onLights());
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

  get folding() {
    return this.#whole.folding;
  }

  get isAlone() {
    return this.#excerpt !== null;
  }

  get gaps() {
    return this.#excerpt ? 0 : this.#whole.gaps;
  }

  draw() {
    const arrangement = this.#excerpt ?? this.#whole?.arrangement;
    if (!arrangement) return;
    const { change, span, selected } = page;
    const lights = (this.lights = [...this.#avoided, ...[...page.lights.values()].flat()]);
    const overlays = (this.overlays = [...page.overlays.values()].flat());
    const scene = composeScene(arrangement, { change, span, selected, lights, overlays });
    // A folded graph is laid out anew at many steps, and moving an element costs more than all else.
    this.canvas.show(scene, scene.boxes.length > (this.folding.isUnfolded ? MOST_AT_ONCE : MOST_TO_MOVE));
    this.minimap.isOff = this.isAlone;
    this.minimap.draw();
    page.emit("drawn");
  }

  /** Closes the gaps that removed nodes have left. */
  tidy() {
    if (this.#excerpt) return this.#showAlone();
    this.#whole.layOut(this.camera.centre);
    this.draw();
  }

  /** Shows all that is drawn. */
  fit() {
    if (this.#excerpt) this.camera.fit(this.#excerpt.bounds);
    else if (this.scene.boxes.length) this.camera.fit(boundsOf([...this.scene.boxes, ...this.scene.frames]));
  }

  /** Comes back to the step, as it was first shown. */
  showStep() {
    this.#whole.expire();
    this.#present(page.step);
  }

  /** Shows the step in place if it is on its own, and the other way round. */
  toggleAlone() {
    if (this.#excerpt) this.#showInPlace();
    else if (this.places.length) this.#showAlone();
  }

  /** Moves on through the places of a step that repeats, and from the last to the first. */
  turnPlace(by) {
    if (this.places.length < 2) return;
    if (!this.showsAllPlaces) this.place = (this.place + by + this.places.length) % this.places.length;
    this.#wanted = [];
    if (this.#excerpt || this.showsAllPlaces) this.#showAlone();
    else this.#showInPlace({ opens: true });
    page.emit("place");
  }

  setFolded(folded) {
    this.#leaveExcerpt();
    this.#whole.setFolded(folded);
    this.tidy();
    this.camera.start(this.scene.boxes);
    this.camera.frame(this.#boxesOf(this.#focusKeys()), { glide: false });
  }

  toggleShapes() {
    this.folding.setShowsShapes(!this.folding.showsShapes);
    if (this.#excerpt) this.#showInPlace();
    else this.tidy();
  }

  toggle(group) {
    const anchor = this.#whole.arrangement.find(`g${group.index}`);
    this.folding.toggle(group.index);
    this.#whole.layOut(this.camera.centre, { stretch: this.#whole.arrangement.stretch, anchor });
    this.draw();
    const { box } = this.#whole.arrangement.find(anchor.id) ?? anchor;
    if (box.top < this.canvas.window.top) this.camera.frame([box]);
  }

  #start() {
    this.canvas.cy.resize(); // the bars have only now taken their room
    this.#whole = new WholeGraph(page.trace);
    this.#excerpt = this.#left = null;
    this.#choosePlace(nodesOf([page.selected]));
    this.canvas.fillAfter(() => {
      if (!page.step && !page.selected && this.#whole.begin(this.camera.centre)) return this.#showBeginning();
      this.#present(page.step);
      if (page.selected) this.#show([page.selected], false);
    });
  }

  /** The rest of the graph follows once this is on the screen. */
  #showBeginning() {
    this.draw();
    this.camera.start(this.scene.boxes);
    const complete = () => !this.#excerpt && this.#whole.arrangement?.only && this.tidy();
    requestAnimationFrame(() => setTimeout(complete, PAUSE));
  }

  #changeView() {
    if (this.#excerpt ? swapsNodes(page.trace, page.change) : this.#whole.isOutOfView) this.tidy();
    else this.draw();
  }

  #follow(from) {
    this.#choosePlace(this.#nodesInView());
    this.#present(from);
  }

  /** Where the user is: at the selection, the place of the last step, or the middle of the window. */
  #nodesInView() {
    if (this.#excerpt) return this.places[this.place].nodes;
    const { x, y } = this.camera.centre;
    const distance = (box) => Math.hypot(box.x - x, box.y - y);
    const boxes = this.scene.boxes.filter((box) => box.node || box.group);
    const nearest = boxes.reduce((a, b) => (distance(b) < distance(a) ? b : a), boxes[0]);
    const { top, bottom } = this.canvas.window;
    const selected = boxes.find((box) => box.classes.has("selected") && top < box.y && box.y < bottom);
    // A model's first picture is no choice of a layer.
    if (!selected && !this.#whole.arrangement?.stretch.now && top <= boundsOf(boxes).top) return [];
    const { node, group } = selected ?? nearest ?? {};
    return node ? [node] : group ? [this.#whole.firstNodeIn(group)] : [];
  }

  #choosePlace(inView) {
    const { trace, change } = page;
    const isEverywhere = change.onlyConstants && change.matched.length > FEW_READERS;
    this.places = isEverywhere ? [] : placesOf(trace, change);
    this.#wanted = [];
    if (this.places.length > 1 || this.places[0]?.kinds.some((kind) => kind.length > 1)) {
      const found = new Set((page.lights.get("search") ?? []).flatMap((light) => [...light.keys]));
      const choices = [this.filtered(change), nodesOf(keysOf(change).filter((key) => found.has(key))), inView];
      this.#wanted = choices.find((nodes) => nodes.length) ?? [];
    }
    this.place = nearestPlace(trace, this.places, this.#wanted);
  }

  #turnToFiltered() {
    if (!this.#excerpt || !this.filtered(page.change).length) return;
    this.#choosePlace(this.#nodesInView());
    this.#showAlone();
    page.emit("place");
  }

  #present(from) {
    const whole = this.#whole;
    this.canvas.fillAfter(() => {
      const keys = this.places.length ? keysOf(page.change) : [];
      if (!whole.prepareFor(nodesOf(keys))) return this.#showAlone();
      const isFirst = !whole.arrangement;
      const isNew = whole.follow(from, this.#left ?? this.camera.centre);
      if (keys.length && !this.camera.fits(whole.boxesOfChange(keys))) return this.#showAlone();
      this.showsAllPlaces = true;
      const stayed = !this.#leaveExcerpt() && !isNew;
      this.draw();
      if (isFirst || (page.step === 0 && (from > 1 || !stayed))) this.camera.start(this.scene.boxes);
      this.#frame(changedKeys(page.change), stayed); // a glide helps only across a drawing that stayed
    });
  }

  #showAlone() {
    this.showsAllPlaces = false;
    if (!this.#excerpt) this.#left = this.camera.position;
    const wanted = new Set(this.#wanted.map((node) => node.key));
    const view = { span: page.span, wanted, zoomFor: (bounds) => this.camera.zoomFor(bounds) };
    this.#excerpt = excerptOf(page.trace, page.change, this.places[this.place], view);
    this.canvas.fillAfter(() => {
      this.draw();
      this.fit();
    });
  }

  /** Tells whether there was one. */
  #leaveExcerpt() {
    if (!this.#excerpt) return false;
    this.#excerpt = null;
    this.camera.restore(this.#left);
    this.#left = null;
    return true;
  }

  /** With `opens`, a range that is spread over the model shows its place, and not the folded graph. */
  #showInPlace({ opens = false } = {}) {
    this.canvas.fillAfter(() => {
      this.#leaveExcerpt();
      this.#whole.open(this.places[this.place]?.nodes ?? [], opens);
      this.tidy();
      this.#frame(this.#focusKeys(), false);
    });
  }

  #focusKeys() {
    return this.places[this.place]?.nodes.map((node) => node.key) ?? [];
  }

  #frame(keys, glide) {
    if (!this.places.length) return;
    const step = page.change;
    const changed = this.#whole.itemsOf(keys);
    const shown = new Set(keys);
    this.camera.frame(
      changed.map((item) => item.box),
      {
        neighbours: neighboursOf(this.scene, changed),
        context: this.#boxesOf([...step.matched, ...step.readers]),
        leading: this.#boxesOf(leadingKeys(page.trace, step, page.span).filter((key) => shown.has(key))),
        others: this.scene.boxes,
        glide,
      },
    );
  }

  /** Brings nodes into view: in a picture of the step if one has them, and else in the whole graph. */
  #show(keys, glide = true) {
    const nodes = nodesOf(keys);
    if (!nodes.length) return;
    if (this.#excerpt) {
      const isDrawn = ({ key }) => this.#excerpt.find(`n${key}`);
      if (nodes.every(isDrawn)) return this.fit();
      const place = nearestPlace(page.trace, this.places, nodes);
      if (nodes.every(({ key }) => this.places[place].nodes.some((node) => node.key === key))) {
        [this.place, this.#wanted] = [place, nodes];
        this.#showAlone();
        if (nodes.every(isDrawn)) return;
      }
    }
    this.canvas.fillAfter(() => {
      const hasLeft = this.#leaveExcerpt();
      const opened = this.#whole.reveal(nodes);
      if (hasLeft || this.#whole.arrangement.only) this.tidy();
      else if (opened) {
        this.#whole.layOut(this.camera.centre, { stretch: this.#whole.arrangement.stretch });
        this.draw();
      }
      this.camera.frame(this.#boxesOf(keys), { glide: glide && !hasLeft });
    });
  }

  /** A tab that begins to light or colour the model needs all of it. */
  #onLights() {
    const isNew = (owner) => !this.#owners.has(owner) && !ABOUT_THE_STEP.has(owner);
    const isBeyond = ([owner, lights]) =>
      isNew(owner) && lights.some(({ keys }) => [...keys].some((key) => !this.#excerpt.find(`n${key}`)));
    const needsAll = this.#excerpt && ([...page.overlays.keys()].some(isNew) || [...page.lights].some(isBeyond));
    this.#owners = new Set([...page.lights.keys(), ...page.overlays.keys()]);
    if (needsAll) this.#showInPlace();
    else this.draw();
  }

  #boxesOf(keys) {
    return this.#whole.itemsOf(keys).map((item) => item.box);
  }

  #hitAt({ x, y }) {
    const holds = (box) => box.left <= x && x <= box.right && box.top <= y && y <= box.bottom;
    return this.scene.boxes.find(holds) ?? this.scene.frames.findLast((frame) => holds(frameTab(frame)));
  }

  #onTap({ position, target }) {
    const hit = this.#hitAt(position ?? target.position());
    if (hit?.group) this.toggle(hit.group);
    else if (hit?.keys) page.reveal(hit.keys);
    else if (hit?.ends) page.visit(hit.ends[this.#visits++ % hit.ends.length]);
    else page.select(hit?.node.key);
  }
}

const nodesOf = (keys) => keys.map((key) => page.trace.nodeIn(key, page.span)).filter(Boolean);

function avoidedLights() {
  const ops = new Set(page.options.avoid_ops);
  if (!ops.size) return [];
  const nodes = [...page.trace.nodes.values()].filter((node) => node.kind === "op" && ops.has(node.op));
  return [{ keys: new Set(nodes.map((node) => node.key)), name: "avoided", tone: "bad", label: "to avoid" }];
}

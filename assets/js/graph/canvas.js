// Keeps Cytoscape showing a scene, by changing only the elements that differ from the last one.

import { h } from "passlens/dom";
import { FAMILY, TAG, TITLE } from "passlens/graph/labels";
import { BOX_LOOKS, EDGE_LOOKS, PLAIN_BOX, PLAIN_EDGE } from "passlens/graph/looks";
import { CanvasPen } from "passlens/graph/pens";
import { controlPoints, overlaps } from "passlens/graph/scene";
import { drawAbove, drawBelow, titleRise } from "passlens/graph/trimmings";
import { colour } from "passlens/theme";

const LEGIBLE_ZOOM = 0.4; // below this, small text is left out

export class Canvas {
  scene = { boxes: [], edges: [], frames: [] };
  #shown = new Map(); // by id: the element, and what it was last given
  #filled = null; // the area whose elements Cytoscape has, where that is not everything
  #waits = false;
  #below = h("canvas.trimmings.below");
  #above = h("canvas.trimmings");

  constructor(cy) {
    this.cy = cy;
    // The component would copy every change into Dash's store, and from there back onto the canvas.
    cy.off("add remove dragfree viewport resize mouseover mouseout select unselect");
    cy.container().before(this.#below);
    cy.container().after(this.#above);
    cy.on("render", () => this.#drawTrimmings());
    cy.on("viewport resize", () => this.#filled && !holds(this.#filled, this.window) && this.#fill());
    this.restyle();
  }

  restyle() {
    this.cy.style(stylesheet());
  }

  /** With `lazily`, what is far from the window joins the canvas only when the window comes near. */
  show(scene, lazily) {
    Object.assign(this, { scene, lazily });
    this.#fill();
  }

  /** For a new scene and a move of the window at once, so that the old window is not filled in vain. */
  fillAfter(changes) {
    this.#waits = true;
    try {
      changes();
    } finally {
      this.#waits = false;
    }
    this.#fill();
  }

  #fill() {
    if (this.#waits) return;
    const { left, right, top, bottom } = this.window;
    const [width, height] = [(right - left) / 4, (bottom - top) / 4];
    this.#filled = this.lazily && {
      left: left - width,
      right: right + width,
      top: top - height,
      bottom: bottom + height,
    };
    const scene = this.#filled ? within(this.scene, this.#filled) : this.scene;
    const wanted = new Map(
      [...scene.boxes.map(nodeElement), ...scene.edges.map(edgeElement)].map((each) => [each.data.id, each]),
    );
    this.cy.batch(() => {
      const gone = [...this.#shown].filter(([id]) => !wanted.has(id));
      this.cy.collection(gone.map(([, { element }]) => element)).remove();
      for (const [id] of gone) this.#shown.delete(id);
      const fresh = [];
      for (const [id, wish] of wanted) {
        if (this.#shown.has(id)) this.#update(this.#shown.get(id), wish);
        else fresh.push(wish);
      }
      // Cytoscape keeps the objects that it is given, and writes to them.
      this.cy.add(structuredClone(fresh)).forEach((element) => {
        this.#shown.set(element.id(), { element, wish: wanted.get(element.id()) });
      });
    });
    this.cy.forceRender();
  }

  /** The part of the drawing that is on the screen. */
  get window() {
    const { x1, x2, y1, y2 } = this.cy.extent();
    return { left: x1, right: x2, top: y1, bottom: y2 };
  }

  #update(shown, wish) {
    const { element, wish: before } = shown;
    if (wish.classes !== before.classes) element.classes(wish.classes);
    if (Object.keys(wish.data).some((name) => wish.data[name] !== before.data[name])) element.data(wish.data);
    if (wish.position?.x !== before.position?.x || wish.position?.y !== before.position?.y)
      element.position(wish.position);
    shown.wish = wish;
  }

  #drawTrimmings() {
    const { left, right, top, bottom } = this.window;
    const near = { left: left - 120, right: right + 240, top: top - 30, bottom: bottom + 20 };
    const visible = {
      frames: this.scene.frames.filter((frame) => overlaps(frame, near)),
      boxes: this.scene.boxes.filter((box) => overlaps(box, near)),
      edges: this.scene.edges.filter(({ source, target }) => source.outline && passes(source, target, near)),
    };
    drawBelow(this.#penFor(this.#below), visible);
    const pen = this.#penFor(this.#above);
    if (this.cy.zoom() >= LEGIBLE_ZOOM) drawAbove(pen, visible);
  }

  #penFor(canvas) {
    const { cy } = this;
    const [width, height] = [cy.width(), cy.height()].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    context.resetTransform();
    context.clearRect(0, 0, width, height);
    const scale = cy.zoom() * devicePixelRatio;
    context.setTransform(scale, 0, 0, scale, cy.pan().x * devicePixelRatio, cy.pan().y * devicePixelRatio);
    return new CanvasPen(context);
  }
}

const holds = (outer, inner) =>
  outer.left <= inner.left &&
  inner.right <= outer.right &&
  outer.top <= inner.top &&
  inner.bottom <= outer.bottom;

const passes = (source, target, area) => source.top < area.bottom && area.top < target.bottom;

/** The part of a scene in an area, with both ends of each edge that passes, and all that is marked. */
function within({ boxes, edges }, area) {
  const passing = edges.filter(({ source, target }) => passes(source, target, area));
  const ends = new Set(passing.flatMap(({ source, target }) => [source, target]));
  return {
    edges: passing,
    boxes: boxes.filter((box) => ends.has(box) || box.classes.size > 1 || overlaps(box, area)),
  };
}

function nodeElement(box) {
  const { id, x, y, width, height, title, node } = box;
  return {
    group: "nodes",
    data: {
      id,
      label: title,
      op: node?.op ?? "",
      name: node?.label ?? "",
      key: node?.key ?? null,
      lines: box.lines.join("\n"),
      caption: box.caption ?? "",
      width,
      height,
      rise: -titleRise(box),
    },
    position: { x, y },
    classes: [...box.classes].join(" "),
    pannable: true,
  };
}

/** Cytoscape takes a control point as a share of the line between the centres, and a distance from it. */
function edgeElement({ id, source, target, route, classes, label }) {
  const [dx, dy] = [target.x - source.x, target.y - source.y];
  const length = Math.hypot(dx, dy);
  const controls = controlPoints(route).map(([x, y]) => [x - source.x, y - source.y]);
  return {
    group: "edges",
    data: {
      id,
      source: source.id,
      target: target.id,
      label,
      weights: controls.map(([x, y]) => ((x * dx + y * dy) / length ** 2).toFixed(5)).join(" "),
      distances: controls.map(([x, y]) => ((y * dx - x * dy) / length).toFixed(2)).join(" "),
      landing: `${(route.at(-1)[0] - target.x).toFixed(1)}px -50%`,
    },
    classes: [...classes, controls.length ? "curved" : "straight"].join(" "),
  };
}

const defined = (style) =>
  Object.fromEntries(Object.entries(style).filter(([, value]) => value !== undefined));
const lineStyle = (dashed) => (dashed === undefined ? undefined : dashed ? "dashed" : "solid");

const boxStyle = ({ fill, border, ink, stroke, dashed }) =>
  defined({
    "background-color": fill && colour(fill),
    "border-color": border && colour(border),
    color: ink && colour(ink),
    "border-width": stroke,
    "border-style": lineStyle(dashed),
  });

const edgeStyle = ({ border, stroke, dashed }) =>
  defined({
    "line-color": colour(border),
    "target-arrow-color": colour(border),
    width: stroke,
    "line-style": lineStyle(dashed),
  });

function stylesheet() {
  const node = {
    shape: "round-rectangle",
    width: "data(width)",
    height: "data(height)",
    label: "data(label)",
    "font-family": FAMILY,
    "font-size": TITLE.size,
    "font-weight": TITLE.weight,
    "text-valign": "center",
    "text-margin-y": "data(rise)",
    "min-zoomed-font-size": 4,
    "overlay-opacity": 0,
  };
  const edge = {
    "curve-style": "straight",
    "source-endpoint": "0 50%",
    "target-endpoint": "data(landing)",
    "target-arrow-shape": "triangle",
    "arrow-scale": 0.75,
    events: "no",
  };
  const curve = {
    "curve-style": "unbundled-bezier",
    "edge-distances": "node-position",
    "control-point-weights": "data(weights)",
    "control-point-distances": "data(distances)",
  };
  return [
    { selector: "core", style: { "active-bg-opacity": 0 } },
    { selector: "node", style: { ...node, ...boxStyle(PLAIN_BOX) } },
    { selector: "node.stub, node.shapes", style: { "font-size": TAG.size } },
    { selector: "edge", style: { ...edge, ...edgeStyle(PLAIN_EDGE) } },
    { selector: "edge.curved", style: curve },
    ...Object.entries(BOX_LOOKS).map(([name, look]) => ({ selector: `node.${name}`, style: boxStyle(look) })),
    ...Object.entries(EDGE_LOOKS).map(([name, look]) => ({
      selector: `edge.${name}`,
      style: { ...edgeStyle(look), "z-index": 1 },
    })),
  ];
}

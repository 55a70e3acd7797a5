// Moves the view. The wheel scrolls, as suits a tall drawing; with Ctrl, or as a pinch, it zooms.

import { clamp } from "passlens/format";
import { boundsOf } from "passlens/graph/scene";

const READABLE = 0.62; // the least zoom to which the camera goes by itself
const COMFORTABLE = 0.75;
const INSET = { left: 56, right: 96, top: 76, bottom: 46 }; // what the tools on the stage cover
const GLIDE = 200; // ms
const calm = matchMedia("(prefers-reduced-motion: reduce)");

export class Camera {
  #liked = 1; // the zoom to come back to after a step that needed less
  #glide = 0;

  constructor(cy) {
    this.cy = cy;
    cy.container().addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    cy.on("tapstart", () => this.#stop());
    new ResizeObserver(() => this.#keepCentre()).observe(cy.container());
  }

  get centre() {
    const { x1, x2, y1, y2 } = this.cy.extent();
    return { x: (x1 + x2) / 2, y: (y1 + y2) / 2 };
  }

  /**
   * Shows the boxes, and as much of their `context` as stays readable. Where the boxes themselves are too
   * far apart, shows the first, of `leading` if there are any, and those near it. Returns the area in view.
   */
  frame(wanted, { context: around = [], leading = [], glide = true } = {}) {
    if (!wanted.length) return null;
    const [boxes, context] = [wanted.map(withTrimmings), around.map(withTrimmings)];
    const candidates = leading.length ? leading.map(withTrimmings) : boxes;
    const first = candidates.reduce((a, b) => (b.top < a.top ? b : a));
    const fits = this.#zoomFor(boundsOf(boxes)) >= READABLE;
    let bounds = fits ? boundsOf(boxes) : first;
    const distance = (box) => Math.hypot(box.x - first.x, box.y - first.y);
    for (const box of (fits ? context : boxes).toSorted((a, b) => distance(a) - distance(b))) {
      const wider = boundsOf([bounds, box]);
      if (this.#zoomFor(wider) >= COMFORTABLE) bounds = wider;
    }
    const zoom = clamp(this.#zoomFor(bounds), READABLE, this.#liked);
    if (glide && Math.abs(Math.log(zoom / this.cy.zoom())) < 0.15 && this.#holds(bounds)) this.#stop();
    else this.#moveTo(middleOf(bounds), zoom, glide);
    return bounds;
  }

  /** The whole drawing if it can be read so, or else its beginning. */
  start(boxes) {
    if (!boxes.length) return;
    const bounds = boundsOf(boxes);
    this.#liked = this.cy.height() > 760 ? 1.15 : 1;
    if (this.#zoomFor(bounds) >= 0.7) return void this.frame(boxes, { glide: false });
    const { width, height } = this.#room;
    const first = boxes.filter((box) => box.top < bounds.top + height / 0.9).sort((a, b) => a.x - b.x);
    const span = boundsOf(first.map(withTrimmings));
    const zoom = clamp(width / (span.right - span.left), 0.7, 0.9 * this.#liked);
    const { x } = (span.right - span.left) * zoom <= width + 1 ? middleOf(span) : first[first.length >> 1];
    this.#moveTo({ x, y: bounds.top + height / zoom / 2 }, zoom, false);
  }

  fit(boxes) {
    const bounds = boundsOf(boxes);
    if (boxes.length) this.#moveTo(middleOf(bounds), Math.min(this.#zoomFor(bounds), 1.25), false);
  }

  centreOn(point) {
    this.#moveTo(point, this.cy.zoom(), false);
  }

  zoomBy(factor, renderedPosition = { x: this.cy.width() / 2, y: this.cy.height() / 2 }) {
    this.#stop();
    this.cy.zoom({ level: this.cy.zoom() * factor, renderedPosition });
    this.#liked = Math.max(this.cy.zoom(), READABLE);
  }

  get #room() {
    const [width, height] = [
      this.cy.width() - INSET.left - INSET.right,
      this.cy.height() - INSET.top - INSET.bottom,
    ];
    return { width: Math.max(width, 100), height: Math.max(height, 100) };
  }

  #zoomFor({ left, right, top, bottom }) {
    return Math.min(this.#room.width / (right - left + 4), this.#room.height / (bottom - top + 4));
  }

  /** Whether this is in view, with enough around it to see what it is joined to. */
  #holds({ left, right, top, bottom }) {
    const { x1, x2, y1, y2 } = this.cy.extent();
    const zoom = this.cy.zoom();
    const across = left > x1 + INSET.left / zoom && right < x2 - INSET.right / zoom;
    return across && top > y1 + INSET.top / zoom + 50 && bottom < y2 - INSET.bottom / zoom - 50;
  }

  #moveTo({ x, y }, wishedZoom, glide) {
    const { cy } = this;
    this.#stop();
    const zoom = clamp(wishedZoom, cy.minZoom(), cy.maxZoom());
    const pan = {
      x: INSET.left + this.#room.width / 2 - x * zoom,
      y: INSET.top + this.#room.height / 2 - y * zoom,
    };
    const far = Math.hypot(x - this.centre.x, y - this.centre.y) * zoom > 1.5 * cy.height();
    if (!glide || far || calm.matches) return void cy.viewport({ zoom, pan });
    const [began, from] = [performance.now(), { ...cy.pan(), zoom: cy.zoom() }];
    const advance = () => {
      const share = 1 - (1 - Math.min((performance.now() - began) / GLIDE, 1)) ** 3;
      const mix = (a, b) => a + (b - a) * share;
      cy.viewport({ zoom: mix(from.zoom, zoom), pan: { x: mix(from.x, pan.x), y: mix(from.y, pan.y) } });
      if (share < 1) this.#glide = requestAnimationFrame(advance);
    };
    this.#glide = requestAnimationFrame(advance);
  }

  #stop() {
    cancelAnimationFrame(this.#glide);
  }

  #keepCentre() {
    const { cy } = this;
    const [width, height] = [cy.width(), cy.height()];
    cy.resize();
    cy.panBy({ x: (cy.width() - width) / 2, y: (cy.height() - height) / 2 });
  }

  #onWheel(event) {
    event.preventDefault();
    this.#stop();
    const unit = event.deltaMode ? 24 : 1;
    const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
    if (event.ctrlKey || event.metaKey)
      this.zoomBy(Math.exp(-clamp(dy, -25, 25) / 100), { x: event.offsetX, y: event.offsetY });
    else this.cy.panBy(event.shiftKey ? { x: -dx - dy, y: 0 } : { x: -dx, y: -dy });
  }
}

const withTrimmings = (box) => ({
  ...box,
  left: Math.min(box.left - 9, box.x - 8 - (box.captionWidth ?? 0)),
  top: box.top - 9,
});

const middleOf = ({ left, right, top, bottom }) => ({ x: (left + right) / 2, y: (top + bottom) / 2 });

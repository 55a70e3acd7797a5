// Moves the view. The wheel scrolls, as suits a tall drawing; with Ctrl, or as a pinch, it zooms.

import { clamp } from "passlens/format";
import { READABLE } from "passlens/graph/excerpt";
import { boundsOf } from "passlens/graph/scene";

const MARGIN = 6;
const COMFORTABLE = 0.8;
const ROOMY = 0.87; // the share of the liked zoom that stays when other branches are taken in
const GLIDE = 200; // ms
const calm = matchMedia("(prefers-reduced-motion: reduce)");

export class Camera {
  #liked = 1; // the zoom to come back to after a step that needed less
  #glide = 0;

  constructor(cy, onResize) {
    this.cy = cy;
    cy.container().addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    cy.on("tapstart", () => this.#stop());
    new ResizeObserver(() => this.#keepCentre() && onResize()).observe(cy.container());
  }

  get centre() {
    const { x1, x2, y1, y2 } = this.cy.extent();
    return { x: (x1 + x2) / 2, y: (y1 + y2) / 2 };
  }

  get #room() {
    const [width, height] = [this.cy.width(), this.cy.height()].map((size) => Math.max(size - 2 * MARGIN, 1));
    return { left: MARGIN, top: MARGIN, width, height };
  }

  /** Where the camera is, for `restore`. */
  get position() {
    return { ...this.centre, zoom: this.cy.zoom() };
  }

  restore(position) {
    this.#moveTo(position, position.zoom, false);
  }

  /** Whether these boxes can be read in one view. */
  fits(boxes) {
    return this.zoomFor(boundsOf(boxes.map(withTrimmings))) >= READABLE;
  }

  /**
   * Shows the boxes, as many of their `neighbours` as stay readable, and some `context`. Where the boxes are
   * too far apart, shows the first, of `leading` if there are any, and those near it. Spare width goes to the
   * `others` beside them.
   */
  frame(wanted, { neighbours = [], context = [], leading = [], others = [], glide = true } = {}) {
    if (!wanted.length) return;
    const boxes = wanted.map(withTrimmings);
    const candidates = leading.length ? leading.map(withTrimmings) : boxes;
    const first = candidates.reduce((a, b) => (b.top < a.top ? b : a));
    const fits = this.fits(wanted);
    let bounds = fits ? boundsOf(boxes) : first;
    const { x, y } = middleOf(bounds);
    const distance = (box) => Math.hypot(box.x - x, box.y - y);
    const takeIn = (more, leastZoom) => {
      for (const box of more.toSorted((a, b) => distance(a) - distance(b))) {
        const wider = boundsOf([bounds, withTrimmings(box)]);
        if (this.zoomFor(wider) >= leastZoom) bounds = wider;
      }
    };
    if (fits) takeIn(neighbours, READABLE);
    takeIn(fits ? context : [...wanted, ...neighbours], COMFORTABLE);
    const needed = bounds;
    const fitting = () => clamp(this.zoomFor(bounds), READABLE, this.#liked);
    const beside = others
      .filter((box) => Math.abs(box.y - middleOf(needed).y) * fitting() < this.#room.height / 2)
      .map((box) => ({ ...box, top: y, bottom: y }));
    takeIn(beside, Math.min(fitting(), ROOMY * this.#liked));
    const zoom = fitting();
    const isNear = this.cy.zoom() >= READABLE && Math.abs(Math.log(zoom / this.cy.zoom())) < 0.15;
    if (glide && isNear && this.#holds(needed)) this.#stop();
    else this.#moveTo(middleOf(bounds), zoom, glide);
  }

  /** The whole drawing if it can be read so, or else its beginning. */
  start(boxes) {
    if (!boxes.length) return;
    const bounds = boundsOf(boxes);
    this.#liked = this.cy.height() > 760 ? 1.15 : 1;
    if (this.zoomFor(bounds) >= READABLE) return void this.frame(boxes, { glide: false });
    const { width, height } = this.#room;
    const first = boxes.filter((box) => box.top < bounds.top + height / 0.9).sort((a, b) => a.x - b.x);
    const span = boundsOf(first.map(withTrimmings));
    const zoom = clamp(width / (span.right - span.left), READABLE, 0.9 * this.#liked);
    const { x } = (span.right - span.left) * zoom <= width + 1 ? middleOf(span) : first[first.length >> 1];
    this.#moveTo({ x, y: bounds.top + height / zoom / 2 }, zoom, false);
  }

  fit(bounds) {
    this.#moveTo(middleOf(bounds), Math.min(this.zoomFor(bounds), 1.15), false);
  }

  centreOn(point) {
    this.#moveTo(point, this.cy.zoom(), false);
  }

  zoomBy(factor, renderedPosition = { x: this.cy.width() / 2, y: this.cy.height() / 2 }) {
    this.#stop();
    this.cy.zoom({ level: this.cy.zoom() * factor, renderedPosition });
    this.#liked = Math.max(this.cy.zoom(), READABLE);
  }

  zoomFor({ left, right, top, bottom }) {
    return Math.min(this.#room.width / (right - left + 4), this.#room.height / (bottom - top + 4));
  }

  /** Whether this is in view. */
  #holds({ left, right, top, bottom }) {
    const [room, zoom, pan] = [this.#room, this.cy.zoom(), this.cy.pan()];
    const [x, y] = [pan.x - room.left, pan.y - room.top];
    const across = x + left * zoom >= 0 && x + right * zoom <= room.width;
    return across && y + top * zoom >= 0 && y + bottom * zoom <= room.height;
  }

  #moveTo({ x, y }, wishedZoom, glide) {
    const { cy } = this;
    this.#stop();
    const zoom = clamp(wishedZoom, cy.minZoom(), cy.maxZoom());
    const pan = {
      x: this.#room.left + this.#room.width / 2 - x * zoom,
      y: this.#room.top + this.#room.height / 2 - y * zoom,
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

  /** Tells whether the size has changed. */
  #keepCentre() {
    const { cy } = this;
    const [width, height] = [cy.width(), cy.height()];
    cy.resize();
    cy.panBy({ x: (cy.width() - width) / 2, y: (cy.height() - height) / 2 });
    return cy.width() !== width || cy.height() !== height;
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
  bottom: box.bottom + (box.captionWidth ? 16 : 0),
});

const middleOf = ({ left, right, top, bottom }) => ({ x: (left + right) / 2, y: (top + bottom) / 2 });

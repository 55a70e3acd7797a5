// The whole drawing in a strip, with the changes marked. Click or drag to go there.

import { h } from "passlens/dom";
import { clamp } from "passlens/format";
import { HEATS, SHADES } from "passlens/graph/looks";
import { boundsOf } from "passlens/graph/scene";
import { colour } from "passlens/theme";

const PADDING = 3;
const LARGEST_SCALE = 0.2;
// The first class that a box has gives its colour.
const MARKS = {
  selected: "ink",
  "lit-bad": "bad",
  "lit-warn": "warn",
  "lit-good": "good",
  "lit-accent": "accent",
  "lit-info": "info",
  removed: "bad",
  added: "good",
  edited: "warn",
  matched: "info",
  "on-cpu": "on-cpu",
};
const TINTS = [...HEATS, ...SHADES, "transpose"];

export class Minimap {
  isOff = false;
  #picture = h("canvas");
  #window = h("div.window");
  #map = null;

  constructor(element, canvas, camera) {
    Object.assign(this, { element, canvas });
    element.append(this.#picture, this.#window);
    const follow = (event) => {
      const { left, top } = element.getBoundingClientRect();
      const { x0, y0, xScale, yScale } = this.#map;
      camera.centreOn({ x: (event.clientX - left - x0) / xScale, y: (event.clientY - top - y0) / yScale });
    };
    element.onpointerdown = (event) => {
      element.setPointerCapture(event.pointerId);
      follow(event);
    };
    element.onpointermove = (event) => {
      if (element.hasPointerCapture(event.pointerId)) follow(event);
    };
    canvas.cy.on("render", () => this.#moveWindow());
    new ResizeObserver(([{ contentRect }]) => {
      this.size = contentRect;
      this.draw();
    }).observe(element);
  }

  draw() {
    const { boxes } = this.canvas.scene;
    this.element.classList.toggle("off", this.isOff);
    if (!boxes.length || !this.size || this.isOff) return;
    const { width, height } = this.size;
    const { left, right, top, bottom } = (this.bounds = boundsOf(boxes));
    this.element.style.maxHeight = `${60 * Math.ceil(((bottom - top) * LARGEST_SCALE) / 60)}px`;
    // Most drawings are far taller than wide, so each direction has its own scale.
    const xScale = Math.min((width - 2 * PADDING) / (right - left), 0.16);
    const yScale = Math.min((height - 2 * PADDING) / (bottom - top), LARGEST_SCALE);
    const [x0, y0] = [width / 2 - ((left + right) / 2) * xScale, height / 2 - ((top + bottom) / 2) * yScale];
    this.#map = { x0, y0, xScale, yScale };
    Object.assign(this.#picture, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const context = this.#picture.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const paint = (box, token, least) => {
      const [w, tall] = [Math.max(box.width * xScale, 3 * least), Math.max(box.height * yScale, least)];
      context.fillStyle = colour(token);
      context.fillRect(x0 + box.x * xScale - w / 2, y0 + box.y * yScale - tall / 2, w, tall);
    };
    for (const box of boxes) paint(box, TINTS.find((name) => box.classes.has(name)) ?? "node-line", 1);
    for (const box of boxes) {
      const name = box.classes.size > 1 && Object.keys(MARKS).find((each) => box.classes.has(each));
      if (name) paint(box, MARKS[name], 2.5);
    }
    this.#moveWindow();
  }

  #moveWindow() {
    if (!this.#map || this.isOff) return;
    const { y0, yScale } = this.#map;
    const seen = this.canvas.window;
    const height = clamp((seen.bottom - seen.top) * yScale, 6, this.size.height);
    const top = clamp(
      y0 + ((seen.top + seen.bottom) / 2) * yScale - height / 2,
      0,
      this.size.height - height,
    );
    Object.assign(this.#window.style, { top: `${top}px`, height: `${height}px` });
    const { bounds } = this;
    const whole =
      seen.top <= bounds.top &&
      seen.bottom >= bounds.bottom &&
      seen.left <= bounds.left &&
      seen.right >= bounds.right;
    this.element.classList.toggle("idle", whole);
  }
}

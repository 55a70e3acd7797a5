// Two pens with the same strokes, so that the screen and the exported picture are drawn by the same code.

import { svg } from "passlens/dom";
import { cssFont, FAMILY } from "passlens/graph/labels";

const DASHES = [6, 4];

export class CanvasPen {
  constructor(context) {
    this.context = context;
    context.textBaseline = "middle";
    context.lineJoin = "round";
  }

  rectangle({ left, top, width, height }, { radius = 0, fill, border, stroke = 1, dashed = false }) {
    const { context } = this;
    context.beginPath();
    context.roundRect(left, top, width, height, radius);
    if (fill) Object.assign(context, { fillStyle: fill }).fill();
    if (!border) return;
    context.setLineDash(dashed ? DASHES : []);
    Object.assign(context, { strokeStyle: border, lineWidth: stroke }).stroke();
    context.setLineDash([]);
  }

  path(d, { border, stroke }) {
    Object.assign(this.context, { strokeStyle: border, lineWidth: stroke }).stroke(new Path2D(d));
  }

  text(text, x, y, { font, ink, align = "center" }) {
    const { context } = this;
    if (this.font !== font) context.font = cssFont((this.font = font));
    context.textAlign = align;
    Object.assign(context, { fillStyle: ink }).fillText(text, x, y);
  }
}

// XML has no way to write most control characters.
const printable = (text) => text.replace(/\p{Cc}/gu, "\ufffd");

export class SvgPen {
  element = svg("svg", { "font-family": FAMILY });

  rectangle({ left, top, width, height }, { radius = 0, fill = "none", ...line }) {
    this.element.append(svg("rect", { x: left, y: top, width, height, rx: radius, fill, ...strokeOf(line) }));
  }

  text(text, x, y, { font, ink, align = "center" }) {
    const attributes = {
      x,
      y: y + font.size * 0.35,
      fill: ink,
      "font-size": font.size,
      "font-weight": font.weight,
      "text-anchor": { left: "start", center: "middle", right: "end" }[align],
      style: "white-space: pre",
    };
    this.element.append(svg("text", attributes, printable(text)));
  }

  path(d, { fill = "none", ...line }) {
    this.element.append(svg("path", { d, fill, ...strokeOf(line) }));
  }
}

const strokeOf = ({ border, stroke = 1, dashed }) =>
  border && { stroke: border, "stroke-width": stroke, "stroke-dasharray": dashed ? DASHES.join(" ") : null };

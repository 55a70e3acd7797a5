// A scene as a picture of its own.

import { TAG, TITLE } from "passlens/graph/labels";
import { BOX_LOOKS, EDGE_LOOKS, lookOf, PLAIN_BOX, PLAIN_EDGE } from "passlens/graph/looks";
import { SvgPen } from "passlens/graph/pens";
import { boundsOf, pathOf } from "passlens/graph/scene";
import { drawAbove, drawBelow, RADIUS, titleRise } from "passlens/graph/trimmings";
import { colour } from "passlens/theme";

const MARGIN = 20;

/** Shows `bounds`, or else the whole scene. */
export function svgOf(scene, { bounds = wholeOf(scene), background = colour("canvas") } = {}) {
  const pen = new SvgPen();
  const area = {
    ...bounds,
    width: Math.ceil(bounds.right - bounds.left),
    height: Math.ceil(bounds.bottom - bounds.top),
  };
  pen.element.setAttribute("viewBox", `${area.left} ${area.top} ${area.width} ${area.height}`);
  pen.element.setAttribute("width", area.width);
  pen.element.setAttribute("height", area.height);
  pen.rectangle(area, { fill: background });
  drawBelow(pen, scene);
  for (const edge of scene.edges) drawEdge(pen, edge);
  for (const box of scene.boxes) {
    const look = lookOf(box.classes, BOX_LOOKS, PLAIN_BOX);
    pen.rectangle(box, { ...look, radius: RADIUS });
    pen.text(box.title, box.x, box.y - titleRise(box), { font: box.ends ? TAG : TITLE, ink: look.ink });
  }
  drawAbove(pen, scene);
  return pen.element;
}

export async function pngOf(picture, scale) {
  const image = new Image();
  image.src = URL.createObjectURL(svgFile(picture));
  await image.decode();
  const canvas = new OffscreenCanvas(image.width * scale, image.height * scale);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  URL.revokeObjectURL(image.src);
  return canvas.convertToBlob();
}

export const svgFile = (picture) =>
  new Blob([new XMLSerializer().serializeToString(picture)], { type: "image/svg+xml" });

function wholeOf({ boxes, frames, edges }) {
  const corners = edges.flatMap(({ route }) =>
    route.map(([x, y]) => ({ left: x, right: x, top: y, bottom: y })),
  );
  const captions = boxes.map((box) => ({
    ...box,
    left: Math.min(box.left, box.x - 6 * (box.caption?.length ?? 0)),
  }));
  const { left, right, top, bottom } = boundsOf([...captions, ...frames, ...corners]);
  if (left > right) return { left: 0, right: 1, top: 0, bottom: 1 };
  return { left: left - MARGIN, right: right + MARGIN, top: top - MARGIN, bottom: bottom + MARGIN };
}

function drawEdge(pen, { route, classes }) {
  const look = lookOf(classes, EDGE_LOOKS, PLAIN_EDGE);
  const [x, y] = route.at(-1);
  pen.path(pathOf(route), look);
  pen.path(`M${x} ${y}l-3.5 -7h7z`, { fill: look.border });
}

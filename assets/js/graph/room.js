// The part of the canvas that nothing covers.

import { overlaps } from "passlens/graph/scene";

/** @typedef {{ left: number, right: number, top: number, bottom: number }} Area */

const MARGIN = 6;
const SMALLEST = 100; // on a tiny stage, the graph goes under the tools rather than vanish

/**
 * The largest rectangle of the canvas that is clear of all that floats on its stage, in the canvas's pixels.
 * @param {Element} canvas
 */
export function roomOn(canvas) {
  const { x, y, width, height } = canvas.getBoundingClientRect();
  const covers = [...document.querySelectorAll("#stage > :not(#canvas, .trimmings, #opening), #close-gaps")]
    .map((element) => element.getBoundingClientRect())
    .filter((box) => box.width && box.height)
    .map(({ left, right, top, bottom }) => ({
      left: left - x - MARGIN,
      right: right - x + MARGIN,
      top: top - y - MARGIN,
      bottom: bottom - y + MARGIN,
    }));
  const whole = { left: MARGIN, right: width - MARGIN, top: MARGIN, bottom: height - MARGIN };
  const { left, right, top, bottom } = largestClear(whole, covers);
  return { left, top, width: Math.max(right - left, SMALLEST), height: Math.max(bottom - top, SMALLEST) };
}

/**
 * @param {Area} area
 * @param {Area[]} covers
 * @returns {Area}
 */
function largestClear(area, covers) {
  const [cover, ...others] = covers.filter((each) => overlaps(each, area));
  if (!cover || !sizeOf(area)) return area;
  const sides = [{ left: cover.right }, { right: cover.left }, { top: cover.bottom }, { bottom: cover.top }];
  return sides
    .map((side) => largestClear({ ...area, ...side }, others))
    .reduce((a, b) => (sizeOf(b) > sizeOf(a) ? b : a));
}

/** @param {Area} area */
const sizeOf = ({ left, right, top, bottom }) => Math.max(right - left, 0) * Math.max(bottom - top, 0);

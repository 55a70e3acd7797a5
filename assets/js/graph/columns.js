// The last part of a layered drawing: where each vertex stands in its row.
// A chain without forks or joins is a straight column. Columns stand where their edges are shortest.

import { crossingsBelow, firstOrders, sift } from "passlens/graph/order";
import { solve } from "passlens/graph/simplex";

/**
 * A box, or a point without size through which an edge passes.
 * @typedef {object} Vertex
 * @property {number} row
 * @property {number} width
 * @property {number} height
 * @property {number} captionWidth
 * @property {boolean} [isBend] whether it is a point within a long edge
 * @property {Vertex} [whole] the open group of which it is a lower part
 * @property {Edge[]} above
 * @property {Edge[]} below
 * @property {Column} column
 * @property {number} offset from its column
 * @property {number} x
 */
/**
 * From one row to the next. `fromX` and `toX` are measured from the centres of its ends.
 * @typedef {{ from: Vertex, to: Vertex, fromX: number, toX: number, weight: number }} Edge
 */
/** @typedef {{ vertices: Vertex[], head: Vertex, foot: Vertex, place: number }} Column */

// By the bends at an edge's ends: boxes in line matter most, then that a long edge does not wander.
const STIFFNESS = [4, 1, 2];
const SPINE = 40; // a little more than one edge between boxes
const NARROWNESS = 4; // the weight of the drawing's width
const CROSSING = 1000; // a crossing is as bad as this much length, for edges of weight 1
const CLEAR_GAIN = 0.9; // orders that are about as good must not take turns from one layout to the next
const MOST_TO_COMPARE = 400; // columns

/**
 * Sets `x` on each vertex.
 * @template {Vertex} V
 * @param {V[][]} rows
 * @param {(left: V, right: V) => number} spacing the least distance between two centres
 */
export function placeInRows(rows, spacing) {
  const columns = joinColumns(rows);
  const springs = [...columns.flatMap(({ foot }) => foot.below.map(stiffened)), ...spine(rows)];
  let [best, least] = [[0], Infinity];
  for (const order of firstOrders(columns).slice(0, columns.length > MOST_TO_COMPARE ? 1 : undefined)) {
    sift(order);
    const sorted = rows.map((row) => row.toSorted((a, b) => a.column.place - b.column.place));
    const crossings = CROSSING * sorted.reduce((sum, row) => sum + crossingsBelow(row), 0);
    if (crossings >= CLEAR_GAIN * least) continue;
    const { places, length } = shortest(order, sorted, springs, spacing);
    if (crossings + length < CLEAR_GAIN * least)
      [best, least] = [columns.map((column) => places[column.place]), crossings + length];
  }
  columns.forEach(({ vertices }, index) => vertices.forEach((each) => (each.x = best[index] + each.offset)));
}

/** @param {Vertex[][]} rows */
function joinColumns(rows) {
  /** @type {Column[]} */
  const columns = [];
  for (const vertex of rows.flat()) {
    const [edge] = vertex.above;
    if (vertex.above.length === 1 && edge.from.below.length === 1) {
      vertex.column = edge.from.column;
      vertex.offset = edge.from.offset + edge.fromX - edge.toX;
    } else {
      vertex.column = { vertices: [], head: vertex, foot: vertex, place: 0 };
      vertex.offset = 0;
      columns.push(vertex.column);
    }
    vertex.column.vertices.push(vertex);
    vertex.column.foot = vertex;
  }
  return columns;
}

/** @param {Edge} edge */
function stiffened(edge) {
  const bends = [edge.from, edge.to].filter((end) => end.isBend).length;
  return { ...edge, weight: edge.weight * STIFFNESS[bends] };
}

/**
 * Springs between the points through which all data flows, so that a row of blocks does not drift sideways.
 * @param {Vertex[][]} rows
 * @returns {Edge[]}
 */
function spine(rows) {
  const flow = (/** @type {Vertex} */ { above, below }) =>
    [...above, ...below].reduce((sum, edge) => sum + stiffened(edge).weight, 0);
  // The first and last row hold the ports, of which the busiest stands for all.
  const points = rows
    .filter((row, index) => row.length === 1 || index === 0 || index === rows.length - 1)
    .flatMap((row) => row.toSorted((a, b) => flow(b) - flow(a)).slice(0, 1));
  return points.slice(1).flatMap((to, index) => {
    const from = points[index];
    const [fromX, toX] = [from.below[0]?.fromX ?? 0, to.above[0]?.toX ?? 0];
    const isWithinGroup = to.whole || from.below[0]?.to.whole;
    return from.column === to.column || isWithinGroup ? [] : [{ from, to, fromX, toX, weight: SPINE }];
  });
}

/**
 * The x of each column, by its place, and the weighted sideways length of the springs.
 * @template {Vertex} V
 * @param {Column[]} order
 * @param {V[][]} rows in that order
 * @param {Edge[]} springs
 * @param {(left: V, right: V) => number} spacing
 */
function shortest(order, rows, springs, spacing) {
  const [leftSide, rightSide] = [order.length, order.length + 1];
  /** @type {Map<number, import("passlens/graph/simplex").Constraint>} */
  const apart = new Map();
  /** @type {(from: number, to: number, least: number) => void} */
  const keepApart = (from, to, least) => {
    const key = from * (rightSide + 1) + to;
    if (least > (apart.get(key)?.least ?? -Infinity)) apart.set(key, { from, to, least, weight: 0 });
  };
  for (const row of rows) {
    row.forEach((vertex, index) => {
      const { column, offset, width } = vertex;
      const next = row[index + 1];
      if (!index) keepApart(leftSide, column.place, width / 2 - offset);
      if (next) keepApart(column.place, next.column.place, offset + spacing(vertex, next) - next.offset);
      else keepApart(column.place, rightSide, offset + width / 2);
    });
  }
  const constraints = [...apart.values(), { from: leftSide, to: rightSide, least: 0, weight: NARROWNESS }];
  // Each spring has a variable that lies left of both ends and is drawn to them, so it pays their distance.
  let count = rightSide + 1;
  for (const { from, to, fromX, toX, weight } of springs) {
    constraints.push(
      { from: count, to: from.column.place, least: -from.offset - fromX, weight },
      { from: count++, to: to.column.place, least: -to.offset - toX, weight },
    );
  }
  const places = solve(count, constraints);
  const length = constraints.reduce(
    (sum, { from, to, least, weight }) => sum + weight * (places[to] - places[from] - least),
    0,
  );
  return { places, length };
}

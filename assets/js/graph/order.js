// The second part of a layered drawing: an order from left to right in which few edges cross.
// It is one order of whole columns, improved by global sifting (Bachmaier, Brandenburg, Brunner and Hübner).

/** @import { Column, Edge, Vertex } from "passlens/graph/columns" */

const ROUNDS = 4;
const MOST_TRIALS = 4e5; // per round and side; in a huge drawing, a column only tries the places near it

/**
 * Orders to start from. Each is a depth-first walk, which keeps the parts of a branch together.
 * @param {Column[]} columns from top to bottom
 * @returns {Column[][]}
 */
export function firstOrders(columns) {
  const feeders = (/** @type {Column} */ column) => column.head.above.map((edge) => edge.from.column);
  const readers = (/** @type {Column} */ column) => column.foot.below.map((edge) => edge.to.column);
  const [sources, sinks] = [feeders, readers].map((next) => columns.filter((column) => !next(column).length));
  sinks.sort((a, b) => b.foot.row - a.foot.row);
  return [
    walk(sinks, longestFirst(columns, feeders)),
    walk(sources, longestFirst(columns.toReversed(), readers)),
    walk(sources, readers),
  ];
}

/**
 * Like `next`, but with those first that lead on through the most boxes.
 * @param {Column[]} columns each after all that are next to it
 * @param {(column: Column) => Column[]} next
 */
function longestFirst(columns, next) {
  const lengths = new Map();
  for (const column of columns) {
    const beyond = next(column).reduce((most, other) => Math.max(most, lengths.get(other)), 0);
    lengths.set(column, beyond + column.vertices.filter((vertex) => vertex.width).length);
  }
  return (/** @type {Column} */ column) => next(column).sort((a, b) => lengths.get(b) - lengths.get(a));
}

/**
 * @param {Column[]} starts
 * @param {(column: Column) => Column[]} next
 */
function walk(starts, next) {
  /** @type {Set<Column>} */
  const seen = new Set();
  const stack = starts.toReversed();
  for (let column; (column = stack.pop());) {
    if (!seen.has(column)) stack.push(...next(column).reverse());
    seen.add(column);
  }
  return [...seen];
}

/**
 * Moves each column in turn to where the fewest edges cross, and sets `place` on all.
 * @param {Column[]} order
 */
export function sift(order) {
  order.forEach((column, place) => (column.place = place));
  for (let round = 0, moved = true; moved && round < ROUNDS; round++) {
    moved = false;
    for (const column of [...order]) {
      const [from, to] = [column.place, bestPlace(column, order)];
      if (from === to) continue;
      order.splice(to, 0, ...order.splice(from, 1));
      for (let place = Math.min(from, to); place <= Math.max(from, to); place++) order[place].place = place;
      moved = true;
    }
  }
}

/**
 * @param {Column} column
 * @param {Column[]} order
 */
function bestPlace(column, order) {
  const home = column.place;
  let [best, least] = [home, 0];
  const reach = Math.ceil(MOST_TRIALS / order.length);
  const [first, last] = [Math.max(home - reach, 0), Math.min(home + reach, order.length - 1)];
  for (const direction of [-1, 1]) {
    let change = 0;
    for (let place = home + direction; first <= place && place <= last; place += direction) {
      const other = order[place];
      if (other.foot.row < column.head.row || column.foot.row < other.head.row) continue;
      column.place = place - direction / 2;
      change += direction * costOfSwap(column, other);
      if (change < least) [best, least] = [place, change];
    }
  }
  column.place = home;
  return best;
}

/**
 * The crossings that come, less those that go, when `left` passes its neighbour `right`.
 * Columns have no side edges but at their ends, so only the first and last row that they share matter.
 * @param {Column} left
 * @param {Column} right
 */
function costOfSwap(left, right) {
  const first = Math.max(left.head.row, right.head.row);
  const last = Math.min(left.foot.row, right.foot.row);
  let cost = 0;
  for (const a of vertexAt(left, first).above)
    for (const b of vertexAt(right, first).above) cost += a.weight * b.weight * upperOrder(a, b);
  for (const a of vertexAt(left, last).below)
    for (const b of vertexAt(right, last).below) cost += a.weight * b.weight * lowerOrder(a, b);
  return cost;
}

/**
 * The crossings below a row. Each counts as the product of its edges' weights.
 * @param {Vertex[]} row
 */
export function crossingsBelow(row) {
  const edges = row.flatMap((vertex) => vertex.below);
  let sum = 0;
  edges.forEach((a, index) => {
    for (let other = 0; other < index; other++) {
      const b = edges[other];
      if (upperOrder(a, b) * lowerOrder(a, b) < 0) sum += a.weight * b.weight;
    }
  });
  return sum;
}

/** @type {(column: Column, row: number) => Vertex} */
const vertexAt = (column, row) => column.vertices[row - column.head.row];

/** @type {(a: Edge, b: Edge) => number} 1 where `a` starts left of `b`. An open group has many ports. */
const upperOrder = (a, b) => Math.sign(b.from.column.place - a.from.column.place || b.fromX - a.fromX);

/** @type {(a: Edge, b: Edge) => number} */
const lowerOrder = (a, b) => Math.sign(b.to.column.place - a.to.column.place || b.toX - a.toX);

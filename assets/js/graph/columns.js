// The second half of a layered drawing: where each vertex stands in its row.
// The heaviest edges are made vertical, which joins their ends into columns. Columns then move as a whole.

import { clamp } from "passlens/format";
import { lowerEnd, upperEnd } from "passlens/graph/layers";

const SWEEPS = 6;

/** Sets `x` on each vertex of the ordered rows. */
export function placeInRows(rows) {
  const columns = leftToRight(joinColumns(rows), rows);
  for (const column of columns) column.x = Math.max(0, lowest(column));
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    for (const column of sweep % 2 ? columns : columns.toReversed()) {
      column.x = clamp(wished(column), lowest(column), highest(column));
    }
  }
  for (const row of rows) for (const vertex of row) vertex.x = vertex.column.x + vertex.offset;
}

function joinColumns(rows) {
  const columns = [];
  for (const row of rows) {
    const upright = new Map(); // by lower end
    const edges = row.flatMap((vertex) => vertex.above);
    edges.sort((a, b) => b.priority - a.priority || Math.abs(lean(a)) - Math.abs(lean(b)));
    for (const edge of edges) {
      const isClear = (other) => (edge.from.place - other.from.place) * (edge.to.place - other.to.place) > 0;
      if (!upright.has(edge.to) && [...upright.values()].every(isClear)) upright.set(edge.to, edge);
    }
    for (const vertex of row) {
      const edge = upright.get(vertex);
      vertex.offset = edge ? edge.from.offset + edge.fromX - edge.toX : 0;
      vertex.column = edge?.from.column ?? { x: 0, vertices: [], left: [], right: [] };
      if (!edge) columns.push(vertex.column);
      vertex.column.vertices.push(vertex);
    }
  }
  return columns;
}

const lean = (edge) => upperEnd(edge) - lowerEnd(edge);

/** Notes how far each column must keep from its neighbours. Upright edges never cross, so an order exists. */
function leftToRight(columns, rows) {
  for (const row of rows) {
    for (let index = 1; index < row.length; index++) {
      const [a, b] = [row[index - 1], row[index]];
      const distance = a.offset + a.reachRight + b.reachLeft - b.offset;
      a.column.right.push({ column: b.column, distance });
      b.column.left.push({ column: a.column, distance });
    }
  }
  const waiting = new Map(columns.map((column) => [column, column.left.length]));
  const order = columns.filter((column) => !column.left.length);
  for (const { right } of order) {
    for (const { column } of right) {
      waiting.set(column, waiting.get(column) - 1);
      if (!waiting.get(column)) order.push(column);
    }
  }
  return order;
}

const lowest = ({ left }) =>
  left.reduce((x, { column, distance }) => Math.max(x, column.x + distance), -Infinity);
const highest = ({ right }) =>
  right.reduce((x, { column, distance }) => Math.min(x, column.x - distance), Infinity);

/** The weighted median of the places at which one of the column's slanted edges would be vertical. */
function wished(column) {
  const pulls = [];
  for (const vertex of column.vertices) {
    for (const { from, fromX, toX, weight } of vertex.above) {
      if (from.column !== column)
        pulls.push([from.column.x + from.offset + fromX - toX - vertex.offset, weight]);
    }
    for (const { to, fromX, toX, weight } of vertex.below) {
      if (to.column !== column) pulls.push([to.column.x + to.offset + toX - fromX - vertex.offset, weight]);
    }
  }
  let half = pulls.reduce((sum, [, weight]) => sum + weight, 0) / 2;
  return pulls.sort((a, b) => a[0] - b[0]).find(([, weight]) => (half -= weight) <= 0)?.[0] ?? column.x;
}

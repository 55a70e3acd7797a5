// The first half of a layered drawing: a row for each vertex, and an order within each row.

/** Sets `row` on each vertex. `edges` are `[from, to]` pairs; those that close a cycle end up pointing up. */
export function assignRows(vertices, edges) {
  const next = new Map(vertices.map((vertex) => [vertex, new Set()]));
  for (const [from, to] of edges) next.get(from).add(to);
  const order = topological(vertices, next);
  const feeders = new Map(vertices.map((vertex) => [vertex, 0]));
  for (const vertex of order) vertex.row = 0;
  for (const vertex of order) {
    for (const other of next.get(vertex)) {
      other.row = Math.max(other.row, vertex.row + 1);
      feeders.set(other, feeders.get(other) + 1);
    }
  }
  // Side chains, such as a weight's, sink to just above their reader.
  for (const vertex of order.reverse()) {
    const readers = [...next.get(vertex)];
    if (readers.length && readers.length >= feeders.get(vertex)) {
      vertex.row = readers.reduce((row, reader) => Math.min(row, reader.row), Infinity) - 1;
    }
  }
}

/** Also drops from `next` the edges that close a cycle. */
function topological(vertices, next) {
  const done = new Set();
  const path = new Set();
  for (const start of vertices) {
    if (done.has(start)) continue;
    const stack = [[start, next.get(start).values()]];
    path.add(start);
    while (stack.length) {
      const [vertex, others] = stack.at(-1);
      const other = others.next().value;
      if (!other) {
        stack.pop();
        path.delete(vertex);
        done.add(vertex);
      } else if (path.has(other)) {
        next.get(vertex).delete(other);
      } else if (!done.has(other)) {
        path.add(other);
        stack.push([other, next.get(other).values()]);
      }
    }
  }
  return [...done].reverse();
}

const SWEEPS = 5;

/** Sorts each row so that few edges cross. Vertices list their edges in `above` and `below`. */
export function orderRows(rows) {
  const number = (row) => row.forEach((vertex, index) => (vertex.place = index));
  rows.forEach(number);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    const down = sweep % 2 === 0;
    for (const row of down ? rows : rows.toReversed()) {
      const ends = (vertex) => (down ? vertex.above.map(upperEnd) : vertex.below.map(lowerEnd));
      const tied = row.filter((vertex) => (down ? vertex.above : vertex.below).length);
      const centres = new Map(tied.map((vertex) => [vertex, mean(ends(vertex))]));
      const places = tied.map((vertex) => vertex.place);
      tied.sort((a, b) => centres.get(a) - centres.get(b));
      tied.forEach((vertex, index) => (row[places[index]] = vertex));
      number(row);
    }
  }
}

// An edge that leaves a wide group at its left counts as left of one that leaves at its right.
export const upperEnd = (edge) => edge.from.place + edge.fromX / (edge.from.width + 1);
export const lowerEnd = (edge) => edge.to.place + edge.toX / (edge.to.width + 1);

const mean = (numbers) => numbers.reduce((sum, number) => sum + number) / numbers.length;

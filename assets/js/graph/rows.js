// The first part of a layered drawing: a row for each vertex, so that edges are short.

import { solve } from "passlens/graph/simplex";

const CHAIN = 2; // how much more an edge counts that is the only way out of one vertex and into the next

/**
 * Sets `row` on each vertex, and `line`: its row if open groups take as many as their `span`.
 * Edges that close a cycle end up pointing up. Returns the number of lines.
 * @template {{ row: number, line: number, span?: number }} V
 * @param {V[]} vertices
 * @param {[from: V, to: V, weight: number][]} edges
 */
export function assignRows(vertices, edges) {
  const numbers = new Map(vertices.map((vertex, index) => [vertex, index]));
  /** @type {Map<number, number>[]} For each vertex, the weight of its edge to each reader. */
  const readers = vertices.map(() => new Map());
  for (const [source, target, weight] of edges) {
    const [from, to] = [Number(numbers.get(source)), Number(numbers.get(target))];
    readers[from].set(to, Math.max(weight, readers[from].get(to) ?? 0));
  }
  breakCycles(readers);
  const feeders = new Int32Array(vertices.length);
  for (const each of readers) for (const to of each.keys()) feeders[to]++;
  // The edges of a fork share a trunk, and so its cost. A short branch then hangs just above its end.
  const constraints = readers.flatMap((each, from) =>
    [...each].map(([to, weight]) => {
      const share = each.size === 1 && feeders[to] === 1 ? CHAIN : 1 / each.size;
      return { from, to, least: 1, weight: weight * share };
    }),
  );
  const rows = solve(vertices.length, constraints);
  const spanning = constraints.map((each) => ({ ...each, least: vertices[each.from].span ?? 1 }));
  const lines = vertices.some((vertex) => vertex.span) ? solve(vertices.length, spanning) : rows;
  vertices.forEach((vertex, index) => Object.assign(vertex, { row: rows[index], line: lines[index] }));
  return vertices.reduce((most, { line, span = 1 }) => Math.max(most, line + span), 1);
}

/** @param {Map<number, number>[]} readers */
function breakCycles(readers) {
  const [seen, path] = [new Set(), new Set()];
  /** @type {[number, Iterator<number, undefined>][]} */
  const stack = [];
  const enter = (/** @type {number} */ vertex) => {
    seen.add(vertex);
    path.add(vertex);
    stack.push([vertex, readers[vertex].keys()]);
  };
  for (const start of readers.keys()) {
    if (!seen.has(start)) enter(start);
    while (stack.length) {
      const [vertex, others] = stack[stack.length - 1];
      const other = others.next().value;
      if (other === undefined) {
        stack.pop();
        path.delete(vertex);
      } else if (path.has(other)) readers[vertex].delete(other);
      else if (!seen.has(other)) enter(other);
    }
  }
}

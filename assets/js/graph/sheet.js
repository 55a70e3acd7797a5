// The drawing of one open group: its members in rows, and the paths of the edges between them.
// Edges from one source share a trunk. Those that cross the border pass through a port.

import { placeInRows } from "passlens/graph/columns";
import { orderRows } from "passlens/graph/layers";

const ROW_GAP = 34;
const SIDE_GAP = 13;
const LANE = 7;
const PADDING = 12;
const PORT_GAP = 26;

const waypoint = (row) => ({ row, width: 0, height: 0, reachLeft: LANE, reachRight: LANE });

export class Sheet {
  members = []; // items, each with a `row`
  entries = new Map(); // ports, by the item that the edge comes from
  exits = new Map();
  #trunks = new Map();

  entry(source) {
    if (!this.entries.has(source)) this.entries.set(source, waypoint());
    return this.entries.get(source);
  }

  exit(source) {
    if (!this.exits.has(source)) this.exits.set(source, waypoint());
    return this.exits.get(source);
  }

  /** Carries an edge of `source` from one member or port to another. */
  connect(source, from, to, weight) {
    if (!this.#trunks.has(source)) this.#trunks.set(source, { from, targets: new Map(), bends: [] });
    const { targets } = this.#trunks.get(source);
    targets.set(to, Math.max(weight, targets.get(to) ?? 0));
  }

  /** Places everything, and returns the size. Members that are open groups must have been laid out. */
  layOut(leastWidth) {
    const rows = this.#rows();
    orderRows(rows);
    placeInRows(rows);
    let [left, right, y] = [Infinity, -Infinity, 0];
    rows.forEach((row, index) => {
      const height = row.reduce((most, vertex) => Math.max(most, vertex.height), 0);
      for (const vertex of row) {
        Object.assign(vertex, { top: y, rowBottom: y + height });
        left = Math.min(left, vertex.x - vertex.reachLeft);
        right = Math.max(right, vertex.x + vertex.reachRight);
      }
      if (index < rows.length - 1)
        y += height + (index === 0 || index === rows.length - 2 ? PORT_GAP : ROW_GAP);
    });
    const width = Math.max(right - left + 2 * PADDING, leastWidth);
    for (const row of rows) for (const vertex of row) vertex.x -= (left + right) / 2;
    return { width, height: y };
  }

  /** The corners of an edge's way, measured from the top centre of the sheet. */
  path(source, to, isShown) {
    const { from, bends } = this.#trunks.get(source);
    const [start, end] = [from.x + exitX(from, source), to.x + entryX(to, source)];
    const blocks = (member) =>
      from.row < member.row &&
      member.row < to.row &&
      Math.abs(member.x - start) < member.width / 2 + 4 &&
      (member.sheet || isShown(member));
    const isClear = to.row - from.row < 2 || (Math.abs(start - end) < 0.5 && !this.members.some(blocks));
    const points = [
      [start, from.top + from.height],
      [start, from.rowBottom],
    ];
    for (const bend of isClear ? [] : bends.slice(0, to.row - from.row - 1))
      points.push([bend.x, bend.top], [bend.x, bend.rowBottom]);
    points.push([end, to.top]);
    return points;
  }

  #rows() {
    const used = [...new Set(this.members.map((member) => member.row))].sort((a, b) => a - b);
    const renumbered = new Map(used.map((row, index) => [row, index + 1]));
    const rows = Array.from({ length: used.length + 2 }, () => []);
    const enter = (vertex, row) => {
      rows[row].push(Object.assign(vertex, { row, above: [], below: [] }));
      return vertex;
    };
    for (const port of this.entries.values()) enter(port, 0);
    for (const port of this.exits.values()) enter(port, rows.length - 1);
    for (const member of this.members) {
      member.reachRight = member.width / 2 + SIDE_GAP;
      member.reachLeft = Math.max(member.reachRight, member.captionWidth + LANE);
      enter(member, renumbered.get(member.row));
    }
    for (const [source, { from, targets, bends }] of this.#trunks) {
      const join = (upper, lower, weight) => {
        // Nodes in line with nodes matter most, then that a long edge does not wander, then its ends.
        const loose = [upper, lower].filter((vertex) => vertex.isBend).length;
        const priority = weight + [20, 0, 10][loose];
        const edge = {
          from: upper,
          to: lower,
          fromX: exitX(upper, source),
          toX: entryX(lower, source),
          weight,
          priority,
        };
        upper.below.push(edge);
        lower.above.push(edge);
      };
      for (const [to, weight] of targets) {
        while (from.row + bends.length + 1 < to.row) {
          const bend = enter({ ...waypoint(), isBend: true }, from.row + bends.length + 1);
          join(bends.at(-1) ?? from, bend, weight);
          bends.push(bend);
        }
        join(bends[to.row - from.row - 2] ?? from, to, weight);
      }
    }
    return rows;
  }
}

const exitX = (vertex, source) => vertex.sheet?.exits.get(source).x ?? 0;
const entryX = (vertex, source) => vertex.sheet?.entries.get(source).x ?? 0;

// The drawing of one open group: its members in rows, and the paths of the edges between them.
// Edges from one source share a trunk. Those that cross the border pass through a port.

import { placeInRows } from "passlens/graph/columns";

/**
 * A member, a port or a bend. A member that is an open group has a `sheet` of its own.
 * @typedef {import("passlens/graph/columns").Vertex & { top: number, sheet?: Sheet }} Spot
 */

const ROW_GAP = 32;
const SIDE_GAP = 13;
const LANE = 7;
const PADDING = 12;
const PORT_GAP = 26;
const STEEP = 160; // an edge that goes further sideways would run flat, and on top of others
const SLOPE = 0.08;
const MOST_TO_TURN = 40;

const waypoint = (isBend = false) => /** @type {Spot} */ ({ width: 0, height: 0, captionWidth: 0, isBend });

export class Sheet {
  /** @type {Spot[]} Each with a `row`. */
  members = [];
  /** @type {Map<object, Spot>} Ports, by the item that the edge comes from. */
  entries = new Map();
  /** @type {Map<object, Spot>} */
  exits = new Map();
  /** @type {Map<object, { from: Spot, targets: Map<Spot, number>, bends: Spot[] }>} */
  #trunks = new Map();
  /** @type {{ top: number, bottom: number }[]} */
  #bands = [];

  /** @param {object} source */
  entry(source) {
    return portOf(this.entries, source);
  }

  /** @param {object} source */
  exit(source) {
    return portOf(this.exits, source);
  }

  /**
   * Carries an edge of `source` from one member or port to another.
   * @param {object} source
   * @param {Spot} from
   * @param {Spot} to
   * @param {number} weight
   */
  connect(source, from, to, weight) {
    const trunk = this.#trunks.get(source) ?? { from, targets: new Map(), bends: [] };
    trunk.targets.set(to, Math.max(weight, trunk.targets.get(to) ?? 0));
    this.#trunks.set(source, trunk);
  }

  /**
   * Places everything, and returns the size. Members that are open groups must have been laid out.
   * @param {number} leastWidth
   */
  layOut(leastWidth) {
    const rows = this.#rows();
    placeInRows(rows, spacing);
    let [left, right, y] = [Infinity, -Infinity, 0];
    this.#bands = rows.map((row, index) => {
      const band = { top: y, bottom: y + tallest(row) };
      // Boxes end on one line, so that their captions pass below their neighbours.
      const line = y + tallest(row.filter((spot) => !spot.sheet));
      for (const spot of row) {
        spot.top = spot.sheet || !spot.height ? y : line - spot.height;
        left = Math.min(left, spot.x - Math.max(reach(spot), spot.captionWidth + LANE));
        right = Math.max(right, spot.x + reach(spot));
      }
      if (index < rows.length - 1)
        y = band.bottom + (index === 0 || index === rows.length - 2 ? PORT_GAP : ROW_GAP) + roomToTurn(row);
      return band;
    });
    for (const spot of rows.flat()) spot.x -= (left + right) / 2;
    return { width: Math.max(right - left + 2 * PADDING, leastWidth), height: y };
  }

  /**
   * The corners of an edge's way, measured from the top centre of the sheet.
   * @param {object} source
   * @param {Spot} to
   * @param {(member: Spot) => boolean} isShown
   */
  path(source, to, isShown) {
    const { from, bends } = this.#trunks.get(source) ?? { from: to, bends: [] };
    const [start, end] = [from.x + exitX(from, source), to.x + entryX(to, source)];
    const blocks = (/** @type {Spot} */ member) =>
      from.row < member.row &&
      member.row < to.row &&
      Math.abs(member.x - start) < member.width / 2 + 4 &&
      (member.sheet || isShown(member));
    const isClear = to.row - from.row < 2 || (Math.abs(start - end) < 0.5 && !this.members.some(blocks));
    const points = [
      [start, from.top + from.height],
      [start, this.#bands[from.row].bottom],
    ];
    for (const { x, row } of isClear ? [] : bends.slice(0, to.row - from.row - 1))
      points.push([x, this.#bands[row].top], [x, this.#bands[row].bottom]);
    points.push([end, this.#bands[to.row].top], [end, to.top]);
    return points;
  }

  #rows() {
    const used = [...new Set(this.members.map((member) => member.row))].sort((a, b) => a - b);
    const renumbered = new Map(used.map((row, index) => [row, index + 1]));
    /** @type {Spot[][]} */
    const rows = Array.from({ length: used.length + 2 }, () => []);
    /** @type {(spot: Spot, row: number) => Spot} */
    const enter = (spot, row) => {
      rows[row].push(Object.assign(spot, { row, above: [], below: [] }));
      return spot;
    };
    for (const port of this.entries.values()) enter(port, 0);
    for (const port of this.exits.values()) enter(port, rows.length - 1);
    for (const member of this.members) enter(member, Number(renumbered.get(member.row)));
    for (const [source, { from, targets, bends }] of this.#trunks) {
      /** @type {(upper: Spot, lower: Spot, weight: number) => void} */
      const join = (upper, lower, weight) => {
        const [fromX, toX] = [exitX(upper, source), entryX(lower, source)];
        const edge = { from: upper, to: lower, fromX, toX, weight };
        upper.below.push(edge);
        lower.above.push(edge);
      };
      // Heaviest first, as a piece of the trunk has the weight of the edge that makes it.
      for (const [to, weight] of [...targets].sort((a, b) => b[1] - a[1])) {
        while (from.row + bends.length + 1 < to.row) {
          const bend = enter(waypoint(true), from.row + bends.length + 1);
          join(bends.at(-1) ?? from, bend, weight);
          bends.push(bend);
        }
        join(bends[to.row - from.row - 2] ?? from, to, weight);
      }
    }
    return rows;
  }
}

/**
 * @param {Map<object, Spot>} ports
 * @param {object} source
 */
function portOf(ports, source) {
  const port = ports.get(source) ?? waypoint();
  ports.set(source, port);
  return port;
}

/** @type {(spot: Spot, source: object) => number} */
const exitX = (spot, source) => spot.sheet?.exit(source).x ?? 0;

/** @type {(spot: Spot, source: object) => number} */
const entryX = (spot, source) => spot.sheet?.entry(source).x ?? 0;

/** @param {Spot[]} row */
const tallest = (row) => row.reduce((most, spot) => Math.max(most, spot.height), 0);

/** @param {Spot} spot */
const reach = ({ width }) => (width ? width / 2 + SIDE_GAP : LANE);

/**
 * A caption stands left of its edge. It must clear the edge of a box beside it, or the whole of a frame.
 * @param {Spot} left
 * @param {Spot} right
 */
function spacing(left, right) {
  const caption = right.captionWidth && right.captionWidth + 2 * LANE + (left.sheet ? reach(left) : LANE);
  return Math.max(reach(left) + reach(right), caption);
}

/** @param {Spot[]} row */
function roomToTurn(row) {
  const widest = row
    .flatMap((spot) => spot.below)
    .reduce((most, { from, fromX, to, toX }) => Math.max(most, Math.abs(from.x + fromX - to.x - toX)), STEEP);
  return Math.round(Math.min((widest - STEEP) * SLOPE, MOST_TO_TURN));
}

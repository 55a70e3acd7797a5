// The drawing of one open group: its members in rows, and the paths of the edges between them.
// Edges from one source share a trunk. Those that cross the border pass through a port.

import { placeInRows } from "passlens/graph/columns";

/**
 * @typedef {object} Placed
 * @property {number} top
 * @property {number} line
 * @property {Sheet} [sheet] of an open group
 * @property {number} [span] the lines that an open group takes
 * @property {Spot} [foot] its lowest part, where it reaches through several rows
 * @property {Spot} [whole]
 */
/**
 * A member, a port, a bend, or a lower part of an open group.
 * @typedef {Omit<import("passlens/graph/columns").Vertex, "whole"> & Placed} Spot
 */

const SIDE_GAP = 13;
const LANE = 7;
const PADDING = 12;
const PORT_GAP = 26;
const STEEP = 160; // an edge that goes further sideways would run flat, and on top of others
const SLOPE = 0.08;
const MOST_TO_TURN = 40;
const SOLID = 1000; // the weight that keeps edges from crossing between the parts of an open group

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

  constructor(rowGap = 32) {
    this.rowGap = rowGap;
  }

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
    const rows = this.#placedRows();
    let [left, right, y] = [Infinity, -Infinity, 0];
    this.#bands = rows.map((row, index) => {
      for (const { whole, line } of row) if (whole) y = Math.max(y, heightOfLine(whole, line));
      // Boxes end level, so that their captions pass below their neighbours.
      const level = y + tallest(row.filter((spot) => !spot.sheet));
      const band = { top: y, bottom: level };
      for (const spot of row) {
        spot.top = spot.sheet || !spot.height ? y : level - spot.height;
        const whole = spot.whole ?? spot;
        if (footOf(whole) === spot) band.bottom = Math.max(band.bottom, whole.top + whole.height);
        left = Math.min(left, spot.x - Math.max(reach(spot), spot.captionWidth + LANE));
        right = Math.max(right, spot.x + reach(spot));
      }
      if (index < rows.length - 1)
        y = band.bottom + (index === 0 || index === rows.length - 2 ? PORT_GAP : this.rowGap) + roomToTurn(row);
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
    const fromRow = footOf(from).row;
    const blocks = (/** @type {Spot} */ member) =>
      fromRow < footOf(member).row &&
      member.row < to.row &&
      Math.abs(member.x - start) < member.width / 2 + 4 &&
      (member.sheet || isShown(member));
    const isClear = to.row - fromRow < 2 || (Math.abs(start - end) < 0.5 && !this.members.some(blocks));
    const points = [
      [start, from.top + from.height],
      [start, this.#bands[fromRow].bottom],
    ];
    for (const { x, row } of isClear ? [] : bends.slice(0, to.row - fromRow - 1))
      points.push([x, this.#bands[row].top], [x, this.#bands[row].bottom]);
    points.push([end, this.#bands[to.row].top], [end, to.top]);
    return points;
  }

  /** Other members stand all along an open group, unless an edge would then pass through it. */
  #placedRows() {
    const plain = this.members.map((member) => member.row);
    const lines = this.members.map((member) => member.line);
    let rows = this.#rows(lines, true);
    placeInRows(rows, spacing);
    if (rows.some(isPierced)) placeInRows((rows = this.#rows(plain, false)), spacing);
    return rows;
  }

  /**
   * @param {number[]} starts of the members
   * @param {boolean} withSpans
   */
  #rows(starts, withSpans) {
    const used = [...new Set(starts)].sort((a, b) => a - b);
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
    this.members.forEach((member, index) => {
      const { width, sheet, line, span = 1 } = member;
      let foot = enter(member, Number(renumbered.get(starts[index])));
      while (withSpans && used[foot.row] < line + span) {
        const part = { ...waypoint(), width, sheet, whole: member, line: used[foot.row] };
        join({ from: foot, to: enter(part, foot.row + 1), fromX: 0, toX: 0, weight: SOLID });
        foot = part;
      }
      member.foot = foot;
    });
    for (const [source, trunk] of this.#trunks) {
      const [from, { targets, bends }] = [footOf(trunk.from), trunk];
      bends.length = 0;
      /** @type {(upper: Spot, lower: Spot, weight: number) => void} */
      const carry = (upper, lower, weight) =>
        join({ from: upper, to: lower, fromX: exitX(upper, source), toX: entryX(lower, source), weight });
      // Heaviest first, as a piece of the trunk has the weight of the edge that makes it.
      for (const [to, weight] of [...targets].sort((a, b) => b[1] - a[1])) {
        while (from.row + bends.length + 1 < to.row) {
          const bend = enter(waypoint(true), from.row + bends.length + 1);
          carry(bends.at(-1) ?? from, bend, weight);
          bends.push(bend);
        }
        carry(bends[to.row - from.row - 2] ?? from, to, weight);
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

/** @param {import("passlens/graph/columns").Edge} edge */
function join(edge) {
  edge.from.below.push(edge);
  edge.to.above.push(edge);
}

/** @type {(group: Spot, wanted: number) => number} About where a line of an open group lies. */
const heightOfLine = ({ top, height, line, span = 1 }, wanted) =>
  top + Math.round((height * (wanted - line)) / span);

/** @param {Spot} spot */
const footOf = (spot) => spot.foot ?? spot;

/**
 * Whether an edge into this row passes through an open group.
 * @param {Spot[]} row
 */
function isPierced(row) {
  const edges = row.flatMap((spot) => spot.above);
  return row.some(({ whole, x }) => whole && edges.some(({ from, to }) => (from.x - x) * (to.x - x) < 0));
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

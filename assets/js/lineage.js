// What a node is computed from: the data, only the shapes of tensors, or only constants.

/**
 * @typedef {{ name: string, type: string, shape: string, constant: string, producer: Node | null }} Value
 * @typedef {{ source: Node, target: Node, value: Value | null, born: number, died: number }} Wire
 * @typedef {object} Node One version of a node, as trace.js holds it.
 * @property {number} key
 * @property {string} kind
 * @property {string} op
 * @property {string} label
 * @property {string} note
 * @property {number} group
 * @property {number} born
 * @property {number} died
 * @property {(Value | null)[]} outputs
 * @property {Wire[]} wires Those that come in.
 * @property {Wire[]} feeds Those that go out.
 * @property {"data" | "shapes" | "constants"} origin
 * @property {boolean} isShape Whether it is shape arithmetic.
 * @property {number} rank Its place in the order of the model's nodes.
 */

const MEASURES = new Set(["Shape", "Size"]);
const INDEX_TYPES = new Set(["int64", "bool"]);
const JUST_AFTER = 1e-3;

/**
 * Sets `origin`, `isShape` and `rank`, first on the nodes that feed this one.
 * @param {Node} node
 * @param {(node: Node) => number | undefined} knownRank
 */
export function traceLineage(node, knownRank) {
  if (node.origin) return;
  node.origin = "data";
  const feeders = node.wires.map((wire) => wire.source);
  for (const feeder of feeders) traceLineage(feeder, knownRank);
  const latest = feeders.reduce((most, feeder) => Math.max(most, feeder.rank ?? 0), 0);
  node.rank = knownRank(node) ?? latest + JUST_AFTER;
  /** @param {Node["origin"]} origin */
  const reads = (origin) => feeders.some((feeder) => feeder.origin === origin);
  if (node.kind === "op" && MEASURES.has(node.op)) node.origin = "shapes";
  // People look for Transposes, so one is never folded away, whatever it reads.
  else if (node.kind === "op" && node.op !== "Transpose" && !reads("data"))
    node.origin = reads("shapes") ? "shapes" : "constants";
  const isIndex = INDEX_TYPES.has(node.outputs[0]?.type ?? "");
  node.isShape = node.origin === "shapes" || (node.origin === "constants" && isIndex);
}

/**
 * As `rank`, but what prepares a weight stands with its reader, though exporters write it at the top of the file.
 * @type {(node: Node) => number}
 */
export const positionOf = (node) =>
  node.origin === "constants" && node.feeds.length ? positionOf(node.feeds[0].target) : node.rank;

/**
 * Of several tensors on one edge, the one that carries the model's work: the data that is computed last.
 * @param {Wire[]} wires
 */
export function mainWire(wires) {
  /** @param {Wire} wire */
  const worth = ({ source, value }) =>
    4 * Number(value !== null) + 2 * Number(source.origin === "data") + Number(!INDEX_TYPES.has(value?.type ?? ""));
  return wires.reduce((a, b) => ((worth(b) - worth(a) || b.source.rank - a.source.rank) > 0 ? b : a));
}

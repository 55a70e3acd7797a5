// Short names for nodes. Boxes, the card and the step list all take theirs from here.

const LONGEST = 30;

/** @param {string} label */
const partsOf = (label) => label.split("/").filter(Boolean);

/** @type {(text: string, length: number) => string} */
const withoutMiddle = (text, length) =>
  text.length > length ? `${text.slice(0, length >> 1)}…${text.slice(1 - Math.ceil(length / 2))}` : text;

/**
 * The last two parts of a path, as in a step's sentence.
 * @param {string} label
 */
export const shortName = (label) => withoutMiddle(partsOf(label).slice(-2).join("/") || label, LONGEST);

/**
 * The parts of each path, and whether one `tells` it from some of the others.
 * @param {string[]} labels
 */
export function tellingParts(labels) {
  const paths = labels.map(partsOf);
  /** @type {Map<number, boolean>} */
  const known = new Map();
  /** @param {number} place From the start, or from the end if negative. */
  const isShared = (place) => {
    const shared = known.get(place) ?? paths.every((path) => path.at(place) === paths[0].at(place));
    known.set(place, shared);
    return shared;
  };
  return paths.map((path) =>
    path.map((part, place) => ({ part, tells: !isShared(place) && !isShared(place - path.length) })),
  );
}

/**
 * A name for each label that tells it from the others.
 * @param {Iterable<string>} labels
 * @returns {Map<string, string>}
 */
export function shortNames(labels) {
  const names = new Map();
  for (const [name, alike] of Map.groupBy(new Set(labels), shortName)) {
    const longer = alike.length > 1 ? tellingNames(alike) : [name];
    alike.forEach((label, index) => names.set(label, longer[index]));
  }
  for (const alike of Map.groupBy([...names.keys()], (label) => names.get(label)).values())
    if (alike.length > 1) for (const label of alike) names.set(label, label);
  return names;
}

/** @param {string[]} labels */
function tellingNames(labels) {
  const names = tellingParts(labels).map((parts) =>
    parts
      .map(({ part, tells }, place) => (tells || place >= parts.length - 2 ? part : "…"))
      .filter((part, place, all) => part !== "…" || (place > 0 && all[place - 1] !== "…"))
      .join("/"),
  );
  if (names.every((name) => name.length <= 1.5 * LONGEST)) return names;
  // Long parts that differ only in their middle.
  let same = 0;
  while (same < names[0].length && names.every((name) => name[same] === names[0][same])) same++;
  const start = Math.max(same - LONGEST / 3, 0);
  return names.map((name) => (start ? "…" : "") + withoutMiddle(name.slice(start), 1.5 * LONGEST));
}

/** @type {WeakMap<object, Map<string, string>>} */
const namesByChange = new WeakMap();

/**
 * What a node is called while this step or range is shown.
 * @param {import("passlens/trace").Trace} trace
 * @param {import("passlens/range").Change} change
 * @param {{ label: string }} node
 */
export function nameIn(trace, change, { label }) {
  let names = namesByChange.get(change);
  if (!names) {
    const keys = [...change.removed, ...change.added, ...change.edited, ...change.matched];
    names = shortNames(keys.flatMap((key) => trace.nodeAt(key, change.index)?.label ?? []));
    namesByChange.set(change, names);
  }
  return names.get(label) ?? shortName(label);
}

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
 * Gives each of these labels a name that tells it from the others. A change may have thousands, and few are asked for.
 * @param {Iterable<string>} labels
 * @returns {(label: string) => string}
 */
export function namer(labels) {
  // Labels with one short name also end alike.
  const endOf = (/** @type {string} */ label) => label.slice(Math.max(label.lastIndexOf("/") + 1, label.length - 8));
  const byEnd = Map.groupBy(new Set(labels), endOf);
  /** @type {Map<string, string>} */
  const names = new Map();
  return (label) => {
    const short = shortName(label);
    if (!names.has(label)) {
      const alike = (byEnd.get(endOf(label)) ?? []).filter((other) => shortName(other) === short);
      const longer = alike.length > 1 ? tellingNames(alike) : [];
      const areDistinct = new Set(longer).size === longer.length;
      longer.forEach((name, index) => names.set(alike[index], areDistinct ? name : alike[index]));
    }
    return names.get(label) ?? short;
  };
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

/** @type {WeakMap<object, (label: string) => string>} */
const namersByChange = new WeakMap();

/**
 * What a node is called while this step or range is shown.
 * @param {import("passlens/trace").Trace} trace
 * @param {import("passlens/range").Change} change
 * @param {{ label: string }} node
 */
export function nameIn(trace, change, { label }) {
  let nameOf = namersByChange.get(change);
  if (!nameOf) {
    const keys = [...change.removed, ...change.added, ...change.edited, ...change.matched];
    nameOf = namer(keys.map((key) => trace.versions.get(key)?.at(-1).label ?? ""));
    namersByChange.set(change, nameOf);
  }
  return nameOf(label);
}

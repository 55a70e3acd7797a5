// The one query language of the search, the step filter and the breakpoints.
//
// A query is words, each of which must fit one of a node's names: its operator, its own name, its module, an output or
// a weight. A word that is a whole operator or node name means just that, and any other a part of a name. A number
// counts as a whole, so `layers.2` does not fit `layers.20`.

/**
 * @typedef {import("passlens/trace").Trace} Trace
 * @typedef {{ known: string, shown: string }} Name `known` is in lower case.
 * @typedef {{ last: number, names: Map<any, Name[]>, wholes: Set<string> }} Index
 */

/** @type {WeakMap<Trace, Index>} */
const indexes = new WeakMap();

/** @param {string} path An exporter's `/net/blocks/blocks.2/attn` becomes PyTorch's `net.blocks.2.attn`. */
const dotted = (path) =>
  path
    .split("/")
    .filter((part, index, parts) => part && !parts[index + 1]?.startsWith(`${part}.`))
    .join(".");

/** @type {(wirings: any[]) => any[]} */
const constantsOf = (wirings) => wirings.flatMap(({ inputs }) => inputs).filter((value) => value?.constant);

/**
 * A weight has no box but its reader's. Once equal constants are merged, one layer's name is read in all layers, so a
 * shared constant names only the nodes that read it as loaded.
 * @param {Trace} trace
 */
function indexOf(trace) {
  const known = indexes.get(trace);
  if (known?.last === trace.last) return known;
  const nodes = [...trace.nodes.values()];
  const readers = new Map();
  for (const { key, wirings } of nodes)
    for (const value of constantsOf(wirings)) readers.set(value, (readers.get(value) ?? key) === key ? key : NaN);
  /** @type {Index} */
  const index = { last: trace.last, names: new Map(), wholes: new Set() };
  for (const node of nodes) {
    const { op, label, module, outputs, key } = node;
    const first = trace.versions.get(key)[0];
    const weights = [
      ...(first.born ? [] : constantsOf(first.wirings.slice(0, 1))),
      ...constantsOf(node.wirings).filter((value) => readers.get(value) === key),
    ];
    const own = [op, label, dotted(label), ...outputs.map((/** @type {any} */ value) => value?.name ?? "")];
    const pairs = [
      ...own.map((name) => [name, label]),
      ...weights.map(({ name }) => [name, name]),
      [module, `${module} ${label}`],
    ];
    index.names.set(
      node,
      pairs.map(([name, shown]) => ({ known: name.toLowerCase(), shown })),
    );
    index.wholes.add(label.toLowerCase());
    if (key > 0) index.wholes.add(op.toLowerCase());
  }
  indexes.set(trace, index);
  return index;
}

/** @param {string} word */
function partOf(word) {
  const escaped = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const pattern = new RegExp(`${/^\d/.test(word) ? "(?<!\\d)" : ""}${escaped}${/\d$/.test(word) ? "(?!\\d)" : ""}`);
  return (/** @type {string} */ name) => pattern.test(name);
}

/**
 * @param {Trace} trace
 * @param {string} text
 * @returns {{ word: string, fits: (name: string) => boolean, nameIn: (node: any) => Name | undefined }[]}
 *   For each word: whether it fits a name in lower case, and the first name of a node that it fits.
 */
export function queryWords(trace, text) {
  const { names, wholes } = indexOf(trace);
  const typed = text.trim().toLowerCase();
  return (wholes.has(typed) ? [typed] : typed.split(/\s+/).filter(Boolean)).map((word) => {
    let fits = wholes.has(word) ? (/** @type {string} */ name) => name === word : partOf(word);
    /** @param {any} node */
    const nameIn = (node) => names.get(node)?.find(({ known }) => fits(known));
    // Exporters rename the weights that they transpose, so look for the module that held it.
    const module = word.replace(/(?<=.)\.(weight|bias)$/, "");
    if (module !== word && ![...names.keys()].some(nameIn)) fits = partOf(module);
    return { word, fits, nameIn };
  });
}

// The optimizer words its messages for the command line. On the page they name the page's controls.

/** @type {Record<string, string>} The label of each flag's field in Options. */
const LABELS = {
  "--aggressive": "Aggressive",
  "--avoid-ops": "Operators to avoid",
  "--distrust-dim-names": "Distrust dimension names",
  "--freeze-initializers": "Freeze initializers",
  "--input-shape": "Pin input sizes",
  "--io-layout": "Inputs and outputs",
  "--keep-layout": "Keep the layout of",
  "--layout": "Back end",
  "--max-rank": "Highest rank",
  "--passes": "Passes",
  "--rules": "Rules",
  "--shape-op": "Shape operator",
  "--skip-rule": "Skip rules",
  "--skip-step": "Skip steps",
  "--stop-after": "Stop after step",
  "--tolerance": "Tolerance",
};

/** @param {string} flag */
export const labelOf = (flag) => LABELS[flag] ?? flag;

const FLAG = `(?<![\\w/-])(${Object.keys(LABELS).join("|")})(?![\\w-])`;

/** @type {[RegExp, (...parts: string[]) => string][]} */
const REWORDINGS = [
  [
    /\b(give|or) (other |smaller |real )?--inputs( FILE\.npz)?/g,
    (_, verb, kind = "") => `${verb} ${kind}inputs with “Use an .npz”`,
  ],
  [/\b(these|other) --inputs/g, (_, which) => `${which} inputs`],
  [/(?<![\w/-])--inputs\b/g, () => "the .npz file"],
  [/--io-layout free\b/g, () => "“Inputs and outputs: whichever is cheapest”"],
  [/\badd (--skip-\w+) (\w+)/g, (_, flag, name) => `add ${name} to “${labelOf(flag)}”`],
  [
    new RegExp(`\\bgive ${FLAG}( (?!or\\b))?`, "g"),
    (_, flag, value) => `set “${labelOf(flag)}”${value ? " to " : ""}`,
  ],
  [new RegExp(FLAG, "g"), (_, flag) => `“${labelOf(flag)}”`],
];

/** @param {string} text */
export const namingControls = (text) =>
  text.includes("--")
    ? REWORDINGS.reduce((sofar, [flags, words]) => sofar.replace(flags, words), text)
    : text;

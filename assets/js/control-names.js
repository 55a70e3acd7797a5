// The optimizer words its messages for the command line. On the page they name the page's controls.

import { settings } from "passlens/settings";

/** @type {Record<string, string>} The label of each flag's field, from the table of options. */
const LABELS = settings.labels;

/** @param {string} flag */
const labelOf = (flag) => LABELS[flag] ?? flag;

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

import { readFileSync } from "node:fs";

import js from "@eslint/js";
import globals from "globals";

/** @type {string[]} Scripts without types. Every other script is checked, so this list can only shrink. */
export const UNCHECKED = JSON.parse(
  readFileSync(new URL(".ci/unchecked-scripts.json", import.meta.url), "utf8"),
);

export default [
  { ignores: [...UNCHECKED, ".venv/", "build/"] },
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" } },
  { files: ["assets/**"], languageOptions: { globals: globals.browser } },
  { ignores: ["assets/**"], languageOptions: { globals: globals.node } },
];

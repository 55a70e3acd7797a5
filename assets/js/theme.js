// Light or dark. The colours live in CSS, and what is drawn on a canvas reads them from there.

import { lasting } from "passlens/storage";

const root = document.documentElement;
const system = matchMedia("(prefers-color-scheme: dark)");
const listeners = [];
const colours = new Map();

export function colour(token) {
  if (!colours.has(token)) colours.set(token, getComputedStyle(root).getPropertyValue(`--${token}`).trim());
  return colours.get(token);
}

export const onTheme = (listener) => listeners.push(listener);

export function toggleTheme() {
  const dark = root.dataset.theme !== "dark";
  if (dark === system.matches) lasting.removeItem("passlens-theme");
  else lasting.setItem("passlens-theme", dark ? "dark" : "light");
  apply();
}

function apply() {
  root.dataset.theme = lasting.getItem("passlens-theme") ?? (system.matches ? "dark" : "light");
  colours.clear();
  for (const listener of listeners) listener();
}

system.addEventListener("change", apply);
apply();

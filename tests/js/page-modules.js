// Lets Node load the page's scripts: their import map, and the little of a browser that the layout needs.

import { register } from "node:module";

register("./import-map.js", import.meta.url);

const ruler = { measureText: (/** @type {string} */ text) => ({ width: 7 * text.length }) };
Object.assign(globalThis, { document: { createElement: () => ({ getContext: () => ruler }) } });

// Node has this from 21 on.
Map.groupBy ??= (items, keyOf) => {
  const groups = new Map();
  [...items].forEach((item, index) => {
    const key = keyOf(item, index);
    groups.set(key, [...(groups.get(key) ?? []), item]);
  });
  return groups;
};

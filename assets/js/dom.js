// Building blocks for the panels. Strings become text nodes, so a model's names can never be markup.

import { namingControls } from "passlens/control-names";
import { count } from "passlens/format";
import { ICONS } from "passlens/icons";
import { settings } from "passlens/settings";

export const byId = (id) => document.getElementById(id);

const isChild = (thing) => thing?.constructor !== Object;
const kept = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

/** `h("a#top.chip", { href }, "text", child)`. The properties may be left out; empty children are dropped. */
export function h(selector, ...rest) {
  const [tag, ...marks] = selector.split(/(?=[.#])/);
  const element = document.createElement(tag);
  for (const mark of marks) {
    if (mark[0] === "#") element.id = mark.slice(1);
    else element.classList.add(mark.slice(1));
  }
  for (const [name, value] of Object.entries(isChild(rest[0]) ? {} : rest.shift())) {
    if (value == null) continue;
    // As a listener, since a handler property that returns false cancels its event.
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.includes("-") || name === "list") element.setAttribute(name, value);
    else element[name] = value;
  }
  element.append(...kept(rest));
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...kept(children));

export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes))
    if (value != null) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: ICONS[name] }));

/** What an action throws is shown, so that no click fails in silence. */
export const reporting =
  (action) =>
  async (...parts) => {
    try {
      await action(...parts);
    } catch (error) {
      if (error.name !== "AbortError") toast(error.message);
      if (error.constructor !== Error && error.name !== "AbortError") throw error;
    }
  };

export const button = (label, onclick, { kind = "", ...properties } = {}) =>
  h(
    "button",
    { type: "button", className: kind, onclick: onclick && reporting(onclick), ...properties },
    label,
  );

export const iconButton = (name, title, onclick, properties = {}) =>
  button(icon(name), onclick, { kind: "quiet square", title, "aria-label": title, ...properties });

const marked = (text, pattern, mark, rest) =>
  text.split(pattern).map((part, index) => (index % 2 ? mark : rest)(part));
// Of a long path only the last two names show. The rest is still there to be copied.
const withPaths = (text) =>
  marked(
    text,
    /(?<![^\s'(])([^\s'(]{12,})(?=\/[^\s/]+\/[^\s/]+)/,
    (start) => h("span.elided", { title: start }, start),
    String,
  );
const withLists = (text) =>
  marked(text, /(\[[^\]]{0,24}\]|\b\d[\d.]{0,5} [kMG]?B\b)/, (part) => h("span.unbroken", part), withPaths);

// The user knows a file by its name, not by where the server keeps its copy.
const withoutCopies = (text) =>
  settings.temporary
    ? text.split(settings.temporary).reduce((head, rest) => {
        const copy = rest.match(/^(passlens-\w+[\\/])+/)?.[0];
        return head + (copy ? rest.slice(copy.length) : settings.temporary + rest);
      })
    : text;

/** A sentence in which `this` is set as code, and a size or a short list such as a perm stays on one line. */
export const prose = (text) =>
  h(
    "span.prose",
    marked(
      withoutCopies(text),
      /`([^`]+)`/,
      (name) => h("code", withPaths(name)),
      (words) => withLists(namingControls(words)),
    ),
  );

/** An error stays until it is closed or another takes its place; other news go by themselves. */
export function toast(text, tone = "bad") {
  byId("toast")?.remove();
  const element = h(
    `div#toast.${tone}`,
    { role: "alert", popover: "manual" },
    icon(tone === "bad" ? "warning" : "check"),
  );
  element.append(
    prose(text),
    iconButton("close", "Close", () => element.remove()),
  );
  document.body.append(element);
  element.showPopover();
  if (tone !== "bad") setTimeout(() => element.remove(), 4000);
}

export function dialog(title, ...children) {
  const element = h("dialog", { onclose: () => element.remove(), "aria-label": title });
  element.addEventListener("mousedown", (event) => event.target === element && element.close());
  const close = iconButton("close", "Close", () => element.close());
  element.append(h("header", h("h2", title), close), h("div.dialog-body", children));
  document.body.append(element);
  element.showModal();
  return element;
}

/** The arrow keys, Home and End move the focus round `items`. */
function moveFocus(event, items) {
  const place = items.indexOf(event.target);
  const next = { ArrowDown: place + 1, ArrowUp: Math.max(place, 0) - 1, Home: 0, End: -1 }[event.key];
  if (next === undefined || !items.length) return;
  event.preventDefault();
  items.at(next % items.length).focus();
}

/** Lets a button open a menu. `items()` makes its content each time. */
export function withMenu(opener, items) {
  const menu = h("div.menu", { popover: "auto", role: "menu", tabIndex: -1 });
  // Before the item acts, so that a dialog gives the focus back to the opener.
  menu.addEventListener("click", (event) => event.target.closest("button") && menu.hidePopover(), true);
  menu.addEventListener("keydown", (event) => {
    if (event.key === "Tab") menu.hidePopover();
    else moveFocus(event, [...menu.querySelectorAll("[role=menuitem]")]);
  });
  opener.addEventListener("keydown", (event) => {
    if (event.key !== "ArrowDown") return;
    event.preventDefault();
    if (!menu.matches(":popover-open")) opener.click();
  });
  menu.onbeforetoggle = (event) => {
    if (event.newState !== "open") return;
    const { left, right, top, bottom } = opener.getBoundingClientRect();
    const [over, under] = top < innerHeight / 2 ? [`${bottom + 6}px`, "auto"] : ["auto", `${innerHeight - top + 6}px`];
    const [before, after] = left < innerWidth / 2 ? [`${left}px`, "auto"] : ["auto", `${innerWidth - right}px`];
    menu.style.inset = `${over} ${after} ${under} ${before}`;
    fill(menu, items());
    menu.querySelector("[role=menuitem]")?.toggleAttribute("autofocus");
  };
  opener.popoverTargetElement = menu;
  opener.ariaHasPopup = "menu";
  document.body.append(menu);
  return opener;
}

export const menuItem = (label, hint, onclick, properties) =>
  button([h("span", label), hint && h("small", hint)], onclick, { role: "menuitem", ...properties });

/** A table that sorts by any column: `{ title, value(row), show?(row), numeric? }`. */
export function table(columns, rows, { onPick } = {}) {
  const lines = new Map(rows.map((row) => [row, line(row)]));
  const body = h("tbody", [...lines.values()]);
  const heads = columns.map((column) =>
    h(
      "th",
      { className: column.numeric ? "numeric" : "" },
      button(column.title, () => sortBy(column)),
    ),
  );

  function line(row) {
    const cells = columns.map(({ show, value, numeric }) =>
      h("td", { className: numeric ? "numeric" : "" }, (show ?? value)(row)),
    );
    if (!onPick) return h("tr", cells);
    const pick = () => {
      for (const [other, element] of lines) element.classList.toggle("picked", other === row);
      onPick(row);
    };
    const onkeydown = (event) => {
      if (event.target !== event.currentTarget) return;
      if (event.key === "Enter") pick();
      else if (event.key.startsWith("Arrow")) moveFocus(event, [...body.children]);
    };
    return h("tr.pickable", { tabIndex: 0, onclick: pick, onkeydown }, cells);
  }

  function sortBy(column) {
    const head = heads[columns.indexOf(column)];
    const ascending = head.ariaSort ? head.ariaSort === "descending" : !column.numeric;
    for (const each of heads) each.ariaSort = null;
    head.ariaSort = ascending ? "ascending" : "descending";
    const order = (a, b) => (column.numeric ? a - b : String(a).localeCompare(b, "en", { numeric: true }));
    const sorted = rows.toSorted((a, b) => order(column.value(a), column.value(b)) * (ascending ? 1 : -1));
    body.replaceChildren(...sorted.map((row) => lines.get(row)));
  }

  return h("table", h("thead", h("tr", heads)), body);
}

/** Fills `list` with the first few items, and a button that shows more. */
export function growing(list, items, show, atFirst) {
  const showFirst = (number) => {
    const rest = items.length - number;
    const showMore = () => {
      showFirst(number + 100);
      const firstNew = list.children[number];
      (firstNew.querySelector("button") ?? firstNew).focus();
    };
    const more = rest > 1 && button(`${count(rest)} more…`, showMore, { kind: "chip quiet" });
    fill(
      list,
      (more ? items.slice(0, number) : items).map((item) => show(item)),
      more,
    );
  };
  showFirst(atFirst);
  return list;
}

export function download(href, name) {
  h("a", { href, download: name }).click();
}

// The graph swallows clicks, so in a notebook the keys would go on to the page around this frame.
addEventListener("pointerdown", () => document.hasFocus() || focus(), true);

// The page's own dialog, fields and table as Dash components. viewer/components.py describes their properties.

import { dialog, fill, prose, table, toast } from "passlens/dom";
import { count } from "passlens/format";
import { page } from "passlens/page";
import { offerSizes } from "passlens/size-proposal";

/** @typedef {Record<string, any>} Props */

/** @param {Props} props */
function Dialog({ title, className, children }) {
  const { React, ReactDOM, dash_clientside } = window;
  const [body] = React.useState(() => document.createElement("div"));
  React.useLayoutEffect(() => {
    const box = dialog(title, body);
    box.className = className;
    box.addEventListener("close", () => dash_clientside.set_props("dialog-host", { children: null }));
    return () => box.remove();
  }, []);
  return ReactDOM.createPortal(children, body);
}

/**
 * @param {Element} form
 * @param {boolean} disabled
 */
const setBusy = (form, disabled) =>
  form.querySelector("button[type=submit]")?.toggleAttribute("disabled", disabled);

/** @param {Props} props */
function Form({ id, children, setProps }) {
  /** @param {Event & { currentTarget: HTMLFormElement, nativeEvent: any }} event */
  const onSubmit = (event) => {
    event.preventDefault();
    const property = event.nativeEvent.submitter?.value || "submitted";
    setProps({ [property]: { fields: [...new FormData(event.currentTarget)], time: event.timeStamp } });
    if (event.currentTarget.closest("dialog")) setBusy(event.currentTarget, true);
  };
  /** @param {{ target: HTMLInputElement, currentTarget: HTMLFormElement }} event */
  const onInput = ({ target, currentTarget }) => {
    const { link } = Object.assign(target.dataset, { typed: "yes" });
    for (const other of currentTarget.querySelectorAll("input"))
      if (link && !other.dataset.typed && other.dataset.link === link) other.value = target.value;
  };
  return window.React.createElement("form", { id, className: "dash-form", onSubmit, onInput }, children);
}

/**
 * The browser holds what is typed, so no key is lost to a redraw, and a reset button needs no request.
 * @param {Props} props
 */
function Field({ current, initial, choices, attributes }) {
  const { createElement, useCallback } = window.React;
  const isBox = attributes.type === "checkbox";
  /** @param {HTMLInputElement | null} element */
  const start = (element) => void (element && Object.assign(element, { [isBox ? "checked" : "value"]: current }));
  const props = { ...attributes, ref: useCallback(start, []), [isBox ? "defaultChecked" : "defaultValue"]: initial };
  if (!choices) return createElement("input", props);
  /** @param {[string, string]} choice */
  const entry = ([value, text]) => createElement("option", { key: value, value }, text);
  return createElement("select", props, choices.map(entry));
}

/** @param {Props} props */
function Table({ columns, rows, keys }) {
  const { createElement, useLayoutEffect, useRef } = window.React;
  const ref = useRef(null);
  useLayoutEffect(() => {
    /** @type {(column: Props, place: number) => object} */
    const describe = ({ title, numeric }, place) => ({
      title,
      numeric,
      value: (/** @type {number} */ row) => rows[row][place] ?? (numeric ? -Infinity : ""),
      show: (/** @type {number} */ row) => shown(rows[row][place]),
    });
    const onPick = keys && ((/** @type {number} */ row) => page.trace.versions.has(keys[row]) && page.visit(keys[row]));
    fill(ref.current, table(columns.map(describe), [...rows.keys()], { onPick }));
  }, [columns, rows, keys]);
  return createElement("div", { ref, className: "scrolls" });
}

/** @param {Props} props */
function Prose({ text }) {
  /** @param {HTMLElement | null} element */
  const ref = (element) => void (element && fill(element, prose(text)));
  return window.React.createElement("span", { ref });
}

/** @param {Props} props */
function SizeProposal({ className }) {
  const { createElement, useEffect, useRef } = window.React;
  const ref = useRef(null);
  useEffect(() => offerSizes(ref.current), []);
  return createElement("div", { ref, className });
}

/** @param {unknown} cell */
function shown(cell) {
  if (typeof cell !== "number") return String(cell ?? "");
  return Math.abs(cell) >= 1000 ? count(Math.round(cell)) : String(Number(cell.toPrecision(3)));
}

/** @param {string} text Goes into the form that is open, or else over the page. */
export function showProblem(text) {
  const form = document.querySelector("dialog[open] .dash-form");
  const notice = form?.querySelector("[role=alert]");
  if (form) setBusy(form, false);
  if (!notice) return toast(text);
  notice.removeAttribute("hidden");
  fill(notice, prose(text));
}

export const components = { Dialog, Field, Form, Prose, SizeProposal, Table };

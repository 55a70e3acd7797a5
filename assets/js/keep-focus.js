// Panels are redrawn whole, which drops the focus. It is handed to the control that took the old one's place.

const CONTROLS = "button, input, select, textarea, summary, a[href], [tabindex]";

/** @typedef {{ element: HTMLElement, areas: string[], name: string, place: number, isLost: boolean }} Focus */

/**
 * What tells a control from its neighbours, and stays the same when it is drawn again.
 * @param {HTMLElement} control
 */
function nameOf(control) {
  const value = control instanceof HTMLInputElement && control.type === "checkbox" && control.value;
  const words =
    control.id || control.getAttribute("name") || value || control.textContent || control.ariaLabel;
  return `${control.tagName} ${words}`;
}

/** @param {string} name */
const withoutCounts = (name) => name.replace(/[\d,]+/g, "");

/** @param {HTMLElement} control */
const isUsable = (control) => control.checkVisibility() && !control.matches(":disabled, [inert] *");

/** @param {string[]} areas The ids around a control, innermost first. */
function controlsIn(areas) {
  const area = areas.map((id) => document.getElementById(id)).find(Boolean);
  return /** @type {HTMLElement[]} */ ([...(area?.querySelectorAll(CONTROLS) ?? [])]);
}

/**
 * @param {HTMLElement} element
 * @returns {Focus}
 */
function describe(element) {
  const areas = [];
  for (let area = element.parentElement; area; area = area.parentElement) if (area.id) areas.push(area.id);
  const name = nameOf(element);
  const namesakes = controlsIn(areas).filter((control) => nameOf(control) === name);
  return { element, areas, name, place: namesakes.indexOf(element), isLost: false };
}

/** @param {Focus} focus */
function successorOf({ element, areas, name, place }) {
  if (element.isConnected) return element;
  const controls = controlsIn(areas);
  const namesakes = controls.filter((control) => nameOf(control) === name);
  const alike = () => controls.find((control) => withoutCounts(nameOf(control)) === withoutCounts(name));
  return namesakes[place] ?? namesakes[0] ?? alike();
}

/**
 * @param {MutationRecord} change
 * @param {HTMLElement} element
 */
const takesAway = ({ type, target, removedNodes }, element) =>
  type === "attributes"
    ? target.contains(element) && !isUsable(element)
    : [...removedNodes].some((node) => node.contains(element));

export function keepFocus() {
  /** @type {Focus | null} */
  let focus = null;
  addEventListener(
    "focusin",
    ({ target }) => (focus = target instanceof HTMLElement ? describe(target) : null),
  );
  addEventListener("focusout", () =>
    setTimeout(() => {
      if (!focus?.isLost && focus?.element !== document.activeElement) focus = null; // it was left on purpose
    }),
  );
  // A successor can come late, after a reply of the server. Whoever has gone on by then is left alone.
  for (const type of ["pointerdown", "keydown"])
    addEventListener(type, () => focus?.isLost && (focus = null), { capture: true });

  new MutationObserver((changes) => {
    if (!focus) return;
    const { element } = focus;
    focus.isLost ||= changes.some((change) => takesAway(change, element));
    const successor = focus.isLost && successorOf(focus);
    if (!successor || !isUsable(successor)) return;
    focus.isLost = false;
    successor.focus({ preventScroll: true });
  }).observe(document.body, {
    subtree: true,
    childList: true,
    attributeFilter: ["disabled", "hidden", "inert"],
  });
}

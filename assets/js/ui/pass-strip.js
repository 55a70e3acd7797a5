// The passes along the top of the timeline. Each is a button that shows its steps as one change.

import { button, fill, h } from "passlens/dom";
import { count, plural, signed } from "passlens/format";
import { page } from "passlens/page";

/** @typedef {import("passlens/ui/time-scale").Stretch} Stretch */

export class PassStrip {
  element = h("div#pass-strip");
  /** @type {Map<Stretch, HTMLElement>} */
  #buttons = new Map();

  constructor() {
    page.on("step", () => this.#mark());
    new ResizeObserver(() => this.#label()).observe(this.element);
  }

  /**
   * @param {Stretch[]} stretches
   * @param {number[]} places
   */
  draw(stretches, places) {
    this.#buttons = new Map(stretches.map((stretch) => [stretch, passButton(stretch, places)]));
    fill(this.element, [...this.#buttons.values()]);
    this.#label();
    this.#mark();
  }

  /** A name shows whole or not at all, since its first letters say nothing. The tooltip always has it. */
  #label() {
    const buttons = [...this.#buttons.values()];
    const fits = buttons.map((each) => (each.firstElementChild?.scrollWidth ?? 0) <= each.clientWidth);
    buttons.forEach((each, index) => each.classList.toggle("narrow", !fits[index]));
  }

  #mark() {
    for (const [{ first, last }, element] of this.#buttons) element.ariaPressed = String(page.shows(first, last));
  }
}

/**
 * @param {Stretch} stretch
 * @param {number[]} places
 * @returns {HTMLElement}
 */
function passButton({ pass, round, first, last }, places) {
  const change = page.totals[last][1] - page.totals[first - 1][1];
  const title = [
    round > 1 ? `${pass}, round ${count(round)}` : pass,
    plural(last - first + 1, "step"),
    change && `${signed(change)} T`,
  ]
    .filter(Boolean)
    .join(" · ");
  const kind = change < 0 ? "transpose" : "";
  const element = button(h("span", pass), () => page.showRange(first, last), { kind });
  element.style.width = `${100 * (places[last] - places[first - 1])}%`;
  return Object.assign(element, { title, ariaLabel: title });
}

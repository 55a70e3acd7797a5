// Buttons for scripts whose types are checked.

import { button, h } from "passlens/dom";

/** @type {(label: unknown, action: () => unknown, properties: Record<string, unknown>) => HTMLButtonElement} */
export const control = button;

/**
 * Joined buttons, of which one is pressed.
 * @param {{ id: string, label: string, isOn: boolean, choose: () => unknown }[]} choices
 */
export function segments(choices) {
  const buttons = choices.map(({ id, label, isOn, choose }, place) => {
    const press = () => {
      buttons.forEach((each, index) => (each.ariaPressed = `${index === place}`));
      return choose();
    };
    return control(label, press, { id, ariaPressed: isOn });
  });
  return h("div.segments", buttons);
}

// The layout that the next step will need, made while the user looks at this one.

import { Arrangement } from "passlens/graph/arrangement";

/**
 * All that a layout depends on.
 * @typedef {object} Plan
 * @property {import("passlens/trace").Trace} trace
 * @property {{ from: number, to: number, now: number, endsOnly?: boolean }} stretch
 * @property {(group: any) => string} stateOf
 */

export class Ahead {
  /** @type {{ trace: Plan["trace"], key: string, arrangement: Arrangement } | null} */
  #ready = null;

  /** @param {Plan} plan */
  prepare(plan) {
    this.#ready = { trace: plan.trace, key: keyOf(plan), arrangement: this.take(plan) };
  }

  /**
   * The prepared layout if it is the one asked for, else a new one. The caller may move it.
   * @param {Plan} plan
   */
  take(plan) {
    const ready = this.#ready;
    this.#ready = null;
    if (ready?.trace === plan.trace && ready.key === keyOf(plan)) return ready.arrangement;
    return new Arrangement(plan.trace, plan.stretch, /** @type {any} */ ({ stateOf: plan.stateOf }));
  }
}

/** @param {Plan} plan */
const keyOf = ({ trace, stretch, stateOf }) => JSON.stringify([stretch, trace.groups.slice(1).map(stateOf)]);

/**
 * A seeded source of whole numbers below `sides`.
 * @param {number} seed
 */
export function dice(seed) {
  return (/** @type {number} */ sides) => (seed = (seed * 48271) % 2147483647) % sides;
}

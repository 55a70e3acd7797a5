// Where each step stands on the timeline. A pass of a few steps must not vanish beside one of hundreds.

const LEAST_SHARE = 0.05; // of the width, for one round of a pass
const MOST_RESERVED = 0.6;

/** @typedef {{ pass: string, round: number, first: number, last: number }} Stretch */

/** @param {number[]} weights */
function shares(weights) {
  const sum = weights.reduce((a, b) => a + b, 0);
  return weights.map((weight) => (sum ? weight / sum : 1 / weights.length));
}

/**
 * Steps are evenly spaced where that leaves each pass its least share. Otherwise the room beyond that share goes
 * half by the root of a pass's steps, and half by the Transposes that it changes.
 * @param {Stretch[]} stretches
 * @param {number[][]} totals
 */
function widthsOf(stretches, totals) {
  const lengths = stretches.map(({ first, last }) => last - first + 1);
  const even = shares(lengths);
  if (even.every((share) => share >= LEAST_SHARE)) return even;
  const least = Math.min(LEAST_SHARE, MOST_RESERVED / stretches.length);
  const byLength = shares(lengths.map(Math.sqrt));
  const byEffect = shares(stretches.map(({ first, last }) => Math.abs(totals[last][1] - totals[first - 1][1])));
  const rest = 1 - least * stretches.length;
  return byLength.map((share, index) => least + (rest * (share + byEffect[index])) / 2);
}

/**
 * The place of each step, from 0 for the model as loaded to 1 for the last.
 * @param {Stretch[]} stretches
 * @param {number[][]} totals
 */
export function stepPlaces(stretches, totals) {
  const places = [0];
  widthsOf(stretches, totals).forEach((width, index) => {
    const { first, last } = stretches[index];
    for (let step = first; step <= last; step++) places.push(places[step - 1] + width / (last - first + 1));
  });
  return places;
}

/**
 * @param {number[]} places
 * @param {number} place
 */
export const nearestStep = (places, place) =>
  places.reduce((best, each, step) => (Math.abs(each - place) < Math.abs(places[best] - place) ? step : best), 0);

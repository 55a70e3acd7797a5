// Where each step stands on the timeline. A pass of a few steps must not vanish beside one of hundreds.

const LEAST_SHARE = 0.05; // of the width, for one round of a pass
const SHARE_PER_LETTER = 0.014; // a pass's first round has room for its name
const MOST_RESERVED = 0.8;

/** @typedef {{ pass: string, round: number, first: number, last: number }} Stretch */

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

/** @param {number[]} weights */
function shares(weights) {
  const all = sum(weights);
  return weights.map((weight) => (all ? weight / all : 1 / weights.length));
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
  const named = stretches.map(({ pass, round }) => (round === 1 ? SHARE_PER_LETTER * pass.length : 0));
  if (even.every((share, index) => share >= Math.max(named[index], LEAST_SHARE))) return even;
  const wanted = named.map((share) => Math.max(share, LEAST_SHARE / 2));
  const reserved = Math.min(sum(wanted), MOST_RESERVED);
  const least = shares(wanted).map((share) => share * reserved);
  const byLength = shares(lengths.map(Math.sqrt));
  const byEffect = shares(stretches.map(({ first, last }) => Math.abs(totals[last][1] - totals[first - 1][1])));
  return byLength.map((share, index) => least[index] + ((1 - reserved) * (share + byEffect[index])) / 2);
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

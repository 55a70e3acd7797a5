// Numbers as people read them.

export const count = new Intl.NumberFormat("en-US").format;

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const signed = (number) => (number > 0 ? "+" : number < 0 ? "−" : "") + count(Math.abs(number));

export function bytes(number) {
  const units = ["B", "kB", "MB", "GB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(Math.abs(number), 1)) / 3), units.length - 1);
  const scaled = number / 1000 ** power;
  return `${scaled.toFixed(power ? 1 : 0)} ${units[power]}`;
}

export const clipped = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

/** Keeps the end, which is the telling part of a path. */
export const tail = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);

export const clamp = (number, low, high) => Math.min(Math.max(number, low), high);

// A dialog with the channels of an image-like tensor as tiles.

import { dialog, fill, h, prose } from "passlens/dom";
import { count } from "passlens/format";
import { answerOf } from "passlens/polling";
import { control, segments } from "passlens/ui/controls";
import { magnitude } from "passlens/values/rows";

/**
 * @typedef {{ channel: number | string, shape: number[], levels: string, min: number | null, max: number | null }} Tile
 * @typedef {{ shape: number[], last: boolean, layouts: boolean[], sheet: number, sheets: number, tiles: Tile[] }} Sheet
 */

const NOT_FINITE = 255;
const ALARM = [255, 40, 60];
// Viridis, which has no red, and whose lightness rises evenly.
const RAMP = [
  [68, 1, 84],
  [59, 82, 139],
  [33, 145, 140],
  [94, 201, 98],
  [253, 231, 37],
];
const PALETTE = Array.from({ length: NOT_FINITE }, (_, level) => {
  const place = (level / NOT_FINITE) * (RAMP.length - 1);
  const [low, high] = RAMP.slice(Math.floor(place));
  return low.map((part, index) => part + (high[index] - part) * (place % 1));
});

/** @param {Tile} tile */
function figureOf({ channel, shape: [height, width, depth], levels, min, max }) {
  const bytes = Uint8Array.from(atob(levels), (letter) => letter.charCodeAt(0));
  const image = new ImageData(width, height);
  for (let pixel = 0; pixel < width * height; pixel++) {
    const own = [...bytes.subarray(pixel * (depth ?? 1), (pixel + 1) * (depth ?? 1))];
    image.data.set([...(own.includes(NOT_FINITE) ? ALARM : depth ? own : PALETTE[own[0]]), 255], 4 * pixel);
  }
  const canvas = h("canvas", { width, height, role: "img", "aria-label": `Channel ${channel}` });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return h("figure", canvas, h("figcaption", h("b", `${channel}`), `${magnitude(min)} to ${magnitude(max)}`));
}

/**
 * @param {string} name
 * @param {{ final: boolean, row: number }} which
 * @param {number} samples
 */
export function showPictures(name, which, samples) {
  const [controls, tiles] = [h("div#picture-controls.row"), h("div#pictures")];
  const hint = "Each tile spans its own range, from violet to yellow. Red is NaN or infinity.";
  const box = dialog("Channels as pictures", h("p.mono.node-name", name), controls, tiles, h("small", hint));
  box.classList.add("broad");
  /** @type {{ sample: number, sheet: number, last?: boolean }} */
  let wish = { sample: 0, sheet: 0 };

  /** @param {Partial<typeof wish>} changes */
  async function load(changes) {
    const mine = (wish = { ...wish, ...changes });
    const isWanted = () => wish === mine && box.open;
    const onProgress = () => fill(tiles, h("p.row.muted", h("span.spinner"), "Running the model up to it…"));
    if (!tiles.children.length) onProgress();
    try {
      /** @type {Sheet | null} */
      const sheet = await answerOf("pictures", { ...which, ...mine }, /** @type {any} */ ({ isWanted, onProgress }));
      if (sheet) draw(sheet);
    } catch (error) {
      if (!isWanted()) return;
      fill(controls, runs());
      fill(tiles, h("div.notice.warn", prose(/** @type {Error} */ (error).message)));
    }
  }

  /** @type {(noun: string, at: number, total: number, go: (to: number) => unknown) => HTMLElement | false} */
  const stepper = (noun, at, total, go) =>
    total > 1 &&
    h(
      "div.row",
      [-1, 1].map((by) => [
        by > 0 && `${noun} ${count(at + 1)} of ${count(total)}`,
        control(by < 0 ? "‹" : "›", () => go((at + by + total) % total), {
          id: `${by < 0 ? "previous" : "next"}-${noun.toLowerCase()}`,
          kind: "square",
          "aria-label": `${by < 0 ? "Previous" : "Next"} ${noun.toLowerCase()}`,
        }),
      ]),
    );

  const runs = () => stepper("Sample", wish.sample, samples, (sample) => load({ sample }));

  /** @param {Sheet} drawn */
  function draw({ shape, last, layouts, sheet, sheets, tiles: all }) {
    const focused = document.activeElement?.id;
    /** @param {boolean} each */
    const layoutChoice = (each) => ({
      id: `channels-${each ? "last" : "first"}`,
      label: each ? "Channels last" : "Channels first",
      isOn: each === last,
      choose: () => load({ last: each, sheet: 0 }),
    });
    fill(
      controls,
      h("span.mono", `[${shape.join(", ")}]`),
      shape.length === 4 && shape[0] > 1 && h("span.muted", "the first of the batch"),
      layouts.length > 1 && segments(layouts.map(layoutChoice)),
      runs(),
      stepper("Sheet", sheet, sheets, (to) => load({ sheet: to })),
    );
    tiles.classList.toggle("few", all.length <= 8);
    fill(tiles, all.map(figureOf));
    if (focused) document.getElementById(focused)?.focus();
  }

  load({});
}

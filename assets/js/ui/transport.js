// The buttons that move through the steps.

import { byId, fill, icon, iconButton } from "passlens/dom";
import { page } from "passlens/page";
import { isPlaying, togglePlay } from "passlens/ui/playing";
import { passStretches } from "passlens/ui/step-query";

export const moves = {
  first: () => page.goTo(0),
  previousPass: () => page.goTo(passStretches().findLast(({ first }) => first < page.step)?.first ?? 0),
  previous: () => page.goTo(page.step - 1),
  next: () => page.goTo(page.step + 1),
  nextPass: () => page.goTo(passStretches().find(({ first }) => first > page.step)?.first ?? page.last),
  last: () => page.goTo(page.last),
};

export function mountTransport() {
  const mover = (name, id, title) => iconButton(name, title, moves[name], { id });
  const back = [
    mover("first", "first", "First (Home)"),
    mover("previousPass", "previous-pass", "Previous pass (Shift ←)"),
    mover("previous", "previous", "Previous step (←)"),
  ];
  const forth = [
    mover("next", "next", "Next step (→)"),
    mover("nextPass", "next-pass", "Next pass (Shift →)"),
    mover("last", "last", "Last (End)"),
  ];
  const play = iconButton("play", "Play or pause (Space)", togglePlay, {
    id: "play",
    kind: "primary square",
  });
  fill(byId("transport"), back, play, forth);
  page.on("playing", () => fill(play, icon(isPlaying() ? "pause" : "play")));
  page.on("run step steps", () => {
    byId("step-position").textContent = `${page.step} / ${page.last}`;
    for (const each of back) each.ariaDisabled = page.step === 0;
    for (const each of forth) each.ariaDisabled = page.step === page.last;
  });
}

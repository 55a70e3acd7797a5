// The buttons that move through the steps.

import { button, byId, fill, icon, iconButton } from "passlens/dom";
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
  const end = (name, title) => iconButton(name, title, moves[name], { id: name });
  const mover = (name, label, title) => button(label, moves[name], { id: name, kind: "quiet", title });
  const back = [end("first", "First (Home)"), mover("previous", "Previous", "Previous step (←), or pass (Shift ←)")];
  const forth = [mover("next", "Next", "Next step (→), or pass (Shift →)"), end("last", "Last (End)")];
  const playLabel = () => (isPlaying() ? [icon("pause"), "Pause"] : [icon("play"), "Play"]);
  const play = button(playLabel(), togglePlay, { id: "play", kind: "primary", title: "Play or pause (Space)" });
  fill(byId("transport"), back, play, forth);
  page.on("playing", () => fill(play, playLabel()));
  page.on("run step steps", () => {
    byId("step-position").textContent = `${page.step} / ${page.last}`;
    for (const each of back) each.ariaDisabled = page.step === 0;
    for (const each of forth) each.ariaDisabled = page.step === page.last;
  });
}

// In the selection panel: where the node came from, the steps that touched it, and what became of it.

import { button, fill, h, prose, reporting } from "passlens/dom";
import { page } from "passlens/page";
import { onlyFor, OWN } from "passlens/run-kinds";

const UNTOUCHED = { original: true, events: [], origins: [], heirs: [], fate: "No step touched it." };
const TONES = { added: "good", removed: "bad", edited: "warn", rewired: "info", matched: "info" };
const EVENTS_AT_FIRST = 8;

page.on("details", onlyFor(OWN, reporting(describe)));

async function describe({ key, section }) {
  if (key < 0 || !page.finished) return;
  const body = section("History").appendChild(h("div#history.stack"));
  const past = (await page.get(page.offline ? "histories" : "history", { key }))[key] ?? UNTOUCHED;
  draw(body, past, EVENTS_AT_FIRST);
}

function draw(body, past, limit) {
  const { original, events, origins, moreOrigins, heirs, fate } = past;
  const links = (title, keys, more) => {
    const drawn = keys.filter((key) => page.trace.versions.has(key));
    return (
      drawn.length > 0 &&
      h(
        "div.chips",
        h("span.muted", title),
        drawn.map((key) => page.nodeLink(key)),
        more && h("span.muted", "and more"),
      )
    );
  };
  fill(
    body,
    links(original ? "In the file. It took in" : "It stands for", origins, moreOrigins),
    h("div.list.events", events.slice(0, limit).map(event)),
    events.length > limit &&
      button(`${events.length - limit} more steps…`, () => draw(body, past, Infinity), { kind: "link" }),
    h("p", prose(fate)),
    links("It lives on in", heirs),
  );
}

const event = ([step, verb, rule]) =>
  button(
    [h("span.count", `${step}`), h(`span.chip.${TONES[verb]}`, verb), h("span.mono", rule)],
    () => page.goTo(step, { view: "changes" }),
    {
      kind: "list-row",
      title: `Go to step ${step}`,
    },
  );

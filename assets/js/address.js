// The URL holds the run, the step or range, the view and the selection, so a reload or a link comes back to them.

import { toast } from "passlens/dom";
import { page } from "passlens/page";
import { settings } from "passlens/settings";

let isFollowing = false; // the page is on its way to what the URL says
let isWorthKeeping = false; // Back should lead to the run or range that the URL names
let retry;

export function openFromAddress() {
  page.on("run renamed step select finished", write);
  addEventListener("popstate", follow);
  return follow();
}

async function follow() {
  const query = new URLSearchParams(location.search || (page.about ? "" : settings.place));
  const place = {
    step: Math.max(parseInt(query.get("step")) || 0, 0),
    from: parseInt(query.get("from")) >= 0 ? parseInt(query.get("from")) : null,
    view: ["before", "after"].find((view) => view === query.get("view")),
    node: parseInt(query.get("node")),
  };
  isFollowing = true;
  try {
    if (page.about && query.get("run") === (page.isHome ? null : page.run)) {
      page.goTo(place.step, { from: place.from, view: place.view ?? "changes" });
      return page.select(place.node);
    }
    await page.openRun(query.get("run") ?? "home", place);
    if (page.about?.outdated && !page.offline)
      toast(`${page.about.name} has changed on disk, and this run shows it as it was; open it again for the new one`);
  } catch (error) {
    if (query.has("run")) await page.openRun("home");
    toast(error.message);
  } finally {
    isFollowing = isWorthKeeping = false;
    if (page.about) write();
  }
}

/** As the URL has it. A shared file opens there. */
export const placeInRun = () => ({
  from: page.from?.toString(),
  step: page.awaited || page.step,
  view: page.view !== "changes" && page.view,
  node: page.selected,
});

function write() {
  if (isFollowing) return;
  const parts = {
    run: !page.isHome && page.run,
    ...placeInRun(),
    step: page.awaited || page.step || (settings.place && "0"), // or a reload would go back to the file's own
    token: new URLSearchParams(location.search).get("token"), // all that a page without cookies has
  };
  const query = String(new URLSearchParams(Object.entries(parts).filter(([, value]) => value)));
  const address = location.pathname + (query && `?${query}`);
  const named = new URLSearchParams(location.search);
  const leavesRange = named.has("from") && !parts.from;
  const isNewEntry = isWorthKeeping && ((named.get("run") ?? false) !== parts.run || leavesRange);
  isWorthKeeping = true;
  if (address === location.pathname + location.search) return;
  // Browsers refuse a flood of these, as when a key is held down, so look again when it is over.
  clearTimeout(retry);
  retry = setTimeout(write, 1000);
  try {
    if (isNewEntry) history.pushState(null, "", address);
    else history.replaceState(null, "", address);
  } catch (error) {
    if (error.name !== "SecurityError") throw error;
  }
}

// The URL holds the run, the step, the view and the selection, so a reload or a link comes back to them.

import { toast } from "passlens/dom";
import { page } from "passlens/page";

export async function openFromAddress() {
  const query = new URLSearchParams(location.search);
  const place = {
    step: Math.max(parseInt(query.get("step")) || 0, 0),
    view: ["before", "after"].find((view) => view === query.get("view")),
    node: parseInt(query.get("node")),
  };
  page.on("run step select finished", write);
  try {
    await page.openRun(query.get("run") ?? "home", place);
  } catch (error) {
    if (query.has("run")) await page.openRun("home");
    toast(error.message);
  }
}

let retry;

function write() {
  const parts = {
    run: !page.isHome && page.run,
    step: page.awaited || page.step,
    view: page.view !== "changes" && page.view,
    node: page.selected,
  };
  const query = String(new URLSearchParams(Object.entries(parts).filter(([, value]) => value)));
  const address = location.pathname + (query && `?${query}`);
  if (address === location.pathname + location.search) return;
  // Browsers refuse a flood of these, as when a key is held down, so look again when it is over.
  clearTimeout(retry);
  retry = setTimeout(write, 1000);
  try {
    history.replaceState(null, "", address);
  } catch (error) {
    if (error.name !== "SecurityError") throw error;
  }
}

// Publishes the page's state to Dash's stores, and does what Python callbacks ask. See viewer/bridge.py.

import { components, showProblem } from "passlens/components";
import { byId, reporting } from "passlens/dom";
import { byKey } from "passlens/graph/overlays";
import { page } from "passlens/page";
import { OWN } from "passlens/run-kinds";
import { GONE } from "passlens/server";
import { settings } from "passlens/settings";
import { addTab } from "passlens/ui/slots";

const SETTLING = 80; // ms without a key, so that holding one down publishes nothing

/** @type {Map<string, string>} What each store was last given, with the run that it was about. */
const published = new Map();

/**
 * @param {string} id
 * @param {unknown} data
 */
export const setStore = (id, data) => window.dash_clientside.set_props(id, { data });

/**
 * @param {string} id
 * @param {unknown} data
 */
function publish(id, data) {
  const text = JSON.stringify([page.run, data]);
  if (published.get(id) !== text) setStore(id, data);
  published.set(id, text);
}

/** @param {string} prefix Of the stores' ids. */
function publishState(prefix) {
  const node = page.trace.nodeAt(page.selected, page.step);
  publish(`${prefix}run`, page.run);
  publish(`${prefix}step`, page.step);
  publish(`${prefix}selection`, node ? { key: node.key, name: node.label, op: node.op } : null);
}

/** @type {Record<string, (data: any) => unknown>} */
const COMMANDS = {
  "open-run": async ({ run, step }) => {
    await page.openRun(run, { step });
    document.querySelector("dialog[open]:has(.dash-form)")?.closest("dialog")?.close();
  },
  "go-to": ({ step }) => page.goTo(step),
  select: ({ key }) => (page.trace.versions.has(key) ? page.visit(key) : page.select(null)),
  light: ({ keys, label, tone }) =>
    page.light("dash", keys.length ? [{ keys: new Set(keys), name: "lit", tone, label, tag: false }] : []),
  overlay: (given) => page.overlay("dash", given.marks.length ? [byKey(given)] : []),
  work: ({ name }) => page.emit("work", name),
  reveal: ({ keys }) => page.reveal(keys),
  complain: ({ text }) => showProblem(text),
};

/** @param {{ prop_id: string, value: unknown }[]} changed */
async function obey(changed) {
  try {
    for (const [name, command] of Object.entries(COMMANDS)) {
      const data = changed.find((store) => store.prop_id === `page-${name}.data`)?.value;
      if (data) await command(data);
    }
  } catch (error) {
    showProblem(/** @type {Error} */ (error).message);
  }
}

/**
 * @param {{ id: string, title: string, order: number, wide: boolean, option: string }} parts
 * @returns {() => void} Brings the tab's stores up to date, if it is shown.
 */
function addDashTab(parts) {
  const body = /** @type {HTMLElement} */ (byId(`${parts.id}-panel`));
  let run = "";
  const update = reporting(async () => {
    body.classList.toggle("waiting", !page.finished);
    if (!tab.shown || !page.finished) return;
    await page.plotly(); // or dcc.Graph would fetch a second copy
    if (!tab.shown || !page.finished) return;
    // What was entered for one run must not start work on the next.
    if (run !== page.run) window.dash_clientside.set_props(`${parts.id}-content`, { children: null });
    run = page.run;
    publishState(`${parts.id}-`);
    publish(`${parts.id}-shown`, true);
    publish(`${parts.id}-opened`, page.run);
  });
  const onHide = () => {
    page.light("dash", []);
    page.overlay("dash", []);
    if (published.has(`${parts.id}-shown`)) publish(`${parts.id}-shown`, false);
  };
  const runs = parts.option ? { only: OWN, when: () => page.options[parts.option] } : {};
  const tab = addTab({ ...parts, ...runs, body, onShow: update, onHide });
  return update;
}

export function mountBridge() {
  Object.assign(window, { passlens: components });
  addEventListener("dash-commands", (event) => obey(/** @type {CustomEvent} */ (event).detail));
  addEventListener("dash-unanswered", () => showProblem(GONE));
  /** @type {(() => void)[]} */
  const updates = settings.tabs.map(addDashTab);
  const update = () => {
    publishState("page-");
    for (const each of updates) each();
  };
  let timer = 0;
  page.on("run renamed finished", update);
  page.on("step select", () => {
    clearTimeout(timer);
    timer = window.setTimeout(update, SETTLING);
  });
}

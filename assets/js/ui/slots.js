// The places where a panel can put itself: a tab in the sidebar, the header, and the model menu.

import { button, byId, h } from "passlens/dom";
import { count } from "passlens/format";
import { page } from "passlens/page";
import { runKind } from "passlens/run-kinds";

export const slot = (name) => byId(`${name}-slot`);

export const menuItems = [];

export const addMenuItem = (label, action) => menuItems.push({ label, action });

const tabs = [];

/** Here and not in CSS, where Chromium does not restyle all tabs when `:has(:nth-child(… of …))` changes. */
function countTabs() {
  const { length } = tabs.filter((tab) => !tab.handle.hidden);
  byId("tabs").classList.toggle("full", length > 5);
  byId("tabs").classList.toggle("crowded", length > 6);
  byId("tabs").style.setProperty("--columns", Math.ceil(length / 2));
}

class Tab {
  shown = false;
  #count = h("span.count");

  /** With `only`, the tab is for that kind of run, where `when` holds. One that is `onDemand` unhides itself. */
  constructor({ id, title, order = 50, wide = false, body, onShow, onHide, only, when, onDemand }) {
    Object.assign(this, { order, wide, onShow, onHide, only, when });
    this.body = body ?? h("div.tab-body", { id: `${id}-panel`, role: "tabpanel", hidden: true });
    this.handle = button([title, this.#count], () => this.show(), { id: `${id}-tab`, role: "tab" });
    this.handle.hidden = Boolean(when || onDemand);
    if (only) page.on("run", () => (onDemand && this.isForRun) || this.setHidden(!this.isForRun));
  }

  get isForRun() {
    return !this.only || (this.only === runKind() && (!this.when || Boolean(this.when())));
  }

  /** As `page.on`, but only in the runs that the tab is for. */
  on(names, listener) {
    page.on(names, (detail) => this.isForRun && listener(detail));
  }

  show() {
    if (this.shown) return;
    tabs.find((tab) => tab.shown)?.#setShown(false);
    byId("frame").classList.toggle("wide", this.wide);
    this.#setShown(true);
  }

  setCount(number) {
    this.#count.textContent = number ? count(number) : "";
  }

  setHidden(hidden) {
    this.handle.hidden = hidden;
    countTabs();
    if (hidden && this.shown) tabs[0].show();
  }

  #setShown(shown) {
    this.shown = shown;
    this.body.hidden = !shown;
    this.handle.ariaSelected = shown;
    (shown ? this.onShow : this.onHide)?.();
  }
}

export function addTab(parts) {
  const tab = new Tab(parts);
  tabs.push(tab);
  tabs.sort((a, b) => a.order - b.order);
  byId("tabs").replaceChildren(...tabs.map((each) => each.handle));
  countTabs();
  if (!tab.body.isConnected) byId("tab-bodies").append(tab.body);
  if (tabs.length === 1) tab.show();
  return tab;
}

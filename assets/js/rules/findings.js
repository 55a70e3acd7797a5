// What the rules in the editor would do: each drawn as before → after, with its matches and near misses.

import { dialog, fill, h } from "passlens/dom";
import { count, tail } from "passlens/format";
import { sketch } from "passlens/graph/sketch";
import { page } from "passlens/page";

const MOST_LISTED = 100;

export const counted = (n, one, many) => `${count(n)} ${n === 1 ? one : many}`;

function drawing(rule) {
  const side = (title, boxes) => h("figure", h("figcaption", title), sketch(boxes));
  const sides = [side("before", rule.before), h("span.rule-arrow", "→"), side("after", rule.after)];
  return h("div.rule-drawing", sides);
}

function thumbnail(rule) {
  const onclick = () =>
    dialog(rule.name, h("p.muted", rule.description), drawing(rule)).classList.add("rule-dialog");
  return h("button.rule-thumbnail", { onclick, title: "Enlarge the drawing" }, drawing(rule));
}

// Exporters' names are paths, whose ends tell them apart.
const shortened = (sentence) => sentence.replace(/\S{30,}/g, (name) => tail(name, 26));

export class Findings {
  isShown = false;
  #found = { rules: [] }; // the server's last word on a text without mistakes
  #isCurrent = false;
  #litFor = null;

  constructor({ onRule, onStage }) {
    const onchange = () => {
      this.#choose(this.choice.selectedIndex);
      onRule(this.#rule);
      this.revealFirst();
    };
    this.choice = h("select#rule-choice", { ariaLabel: "Rule", onchange });
    const stages = [
      new Option("in the model as loaded", ""),
      new Option("in the optimized model", "optimized"),
    ];
    this.stage = h(
      "select#rule-stage",
      { ariaLabel: "Where to look for matches", onchange: onStage },
      stages,
    );
    this.figure = h("div#rule-figure");
    this.list = h("div#rule-places");
    this.element = h("div.rule-results", { hidden: true }, this.choice, this.stage, this.figure, this.list);
    page.on("step", () => this.light());
    page.on("theme", () => this.#choose(this.choice.selectedIndex));
  }

  get #rule() {
    return this.#found.rules[this.choice.selectedIndex];
  }

  get #places() {
    return [...(this.#rule?.matches ?? []), ...(this.#rule?.misses ?? [])].filter(
      (place) => place.keys.length,
    );
  }

  /** Shows the rule at a line of the text. Returns whether other nodes are lit than before. */
  show(found, line) {
    const lit = () => String(this.#places.map((place) => place.keys));
    const before = lit();
    this.#found = found;
    this.#isCurrent = true;
    this.element.inert = false;
    this.element.hidden = !found.rules.length;
    fill(
      this.choice,
      found.rules.map((rule) => new Option(rule.name)),
    );
    this.#choose(this.#indexAt(line));
    return lit() !== before;
  }

  /** Keeps the last drawing in sight, dimmed, while the text has a mistake. */
  expire() {
    this.#isCurrent = false;
    this.element.inert = true;
    this.light();
  }

  follow(line) {
    if (this.#isCurrent && this.#indexAt(line) !== this.choice.selectedIndex)
      this.#choose(this.#indexAt(line));
  }

  revealFirst() {
    if (this.#places.length) this.#reveal(this.#places[0]);
  }

  /** The lights belong to the step that was searched, and would hide the colours of any other. */
  light() {
    const rule = this.isShown && this.#isCurrent && page.step === this.#found.step ? this.#rule : null;
    if (rule === this.#litFor) return;
    this.#litFor = rule;
    const matched = new Set(rule?.matches.flatMap((place) => place.keys));
    const missed = rule?.misses.flatMap((place) => place.keys).filter((key) => !matched.has(key)) ?? [];
    const lights = [
      { keys: [...matched], name: "rule-match", tone: "info", label: "match" },
      { keys: missed, name: "rule-miss", tone: "warn", label: "near miss" },
    ];
    page.light(
      "rules",
      lights.filter((light) => light.keys.length),
    );
  }

  #indexAt(line) {
    return Math.max(
      0,
      this.#found.rules.findLastIndex((rule) => rule.line <= line),
    );
  }

  #choose(index) {
    this.choice.selectedIndex = index;
    const rule = this.#rule;
    fill(this.figure, rule && thumbnail(rule));
    fill(this.list, rule && !this.#found.error && this.#groups(rule));
    this.light();
  }

  #groups({ matches, misses }) {
    if (!matches.length && !misses.length) return h("p.muted", "No match, and nothing that comes close.");
    // A long list of matches would push the near misses out of sight.
    const isShort = !misses.length || matches.length <= 3;
    return [
      this.#group("match", counted(matches.length, "match", "matches"), matches, isShort),
      misses.length > 0 &&
        this.#group("miss", counted(misses.length, "near miss", "near misses"), misses, true),
    ];
  }

  #group(kind, title, places, open) {
    const rows = places.slice(0, MOST_LISTED).map((place) => {
      const onclick = () => {
        this.list.querySelector(".picked")?.classList.remove("picked");
        row.classList.add("picked");
        this.#reveal(place);
      };
      const row = h(
        `button.rule-place.${kind}`,
        { onclick, title: [...place.labels, "", place.text].join("\n"), disabled: !place.keys.length },
        h("span.rule-nodes", place.keys.length ? tail(place.labels.at(-1), 28) : "on a rule's own result"),
        kind === "miss" && h("span.rule-reason", shortened(place.text)),
      );
      return row;
    });
    const more =
      places.length > rows.length && h("p.muted", `and ${count(places.length - rows.length)} more`);
    return h("details.rule-group", { open }, h("summary", title), rows, more);
  }

  #reveal(place) {
    const { step } = this.#found;
    page.goTo(step, step ? { view: "after" } : {});
    page.reveal(place.keys);
  }
}

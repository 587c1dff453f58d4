// A part of a page that loads itself, and says whose figures it has.
/** @import { Status } from "./messages.js" */
/** @import { Child } from "./dom.js" */
import { causeOf } from "./api.js";
import { badge, empty, fill, h } from "./dom.js";

/**
 * @typedef {object} Loaded
 * @property {Child[]} body
 * @property {"daemon" | "fleet" | "degraded"} scope whose figures those are, if there is a fleet
 *
 * @typedef {object} Page
 * @property {string} title
 * @property {Panel[]} panels
 */

/** What follows the `?` in the page's address. */
export const params = () => new URLSearchParams(location.hash.replace(/^[^?]*\??/, ""));

/** Asks for the page's figures to be loaded again now. */
export const refresh = () => window.dispatchEvent(new Event("refresh"));

export class Panel {
  #scope = h("span");
  #body = h("div", { "aria-busy": "true" }, empty("Loading…"));
  #load;
  #loads = 0;

  /**
   * @param {Child} title
   * @param {(status: Status) => Loaded | Promise<Loaded>} load
   * @param {Child[]} controls inputs, each of which sets the part of the address that it is named for
   */
  constructor(title, load, ...controls) {
    const form = h("form", { class: "controls" }, ...controls);
    form.addEventListener("submit", (event) => event.preventDefault());
    form.addEventListener("input", ({ target }) =>
      keepInAddress(/** @type {HTMLInputElement} */ (target)),
    );
    const head = h(
      "div",
      { class: "head" },
      h("h2", {}, title),
      this.#scope,
      controls.length > 0 && form,
    );
    this.element = h("section", {}, head, this.#body);
    this.#load = load;
  }

  /** Figures that it has stay. If it has none, it no longer says that they are coming. */
  stopWaiting() {
    if (this.#body.ariaBusy) fill(this.#body, empty("This could not be loaded."));
    this.#body.ariaBusy = null;
  }

  /** @param {Status} status */
  async update(status) {
    const turn = ++this.#loads;
    /** @type {Child[]} */
    let body;
    /** @type {Child} */
    let label;
    try {
      const loaded = await this.#load(status);
      [body, label] = [loaded.body, status.fleetSize ? scopeLabel(loaded.scope) : false];
    } catch (error) {
      body = [h("p", { class: "error" }, `This could not be loaded: ${causeOf(error)}.`)];
    }
    // Someone may be copying a key.
    const selection = getSelection();
    const isSelected =
      selection?.isCollapsed === false && this.#body.contains(selection.anchorNode);
    if (turn !== this.#loads || isSelected) return;
    this.#body.ariaBusy = null;
    fill(this.#scope, label);
    fill(this.#body, ...body);
  }
}

/** @param {Loaded["scope"]} scope */
function scopeLabel(scope) {
  if (scope === "degraded") return badge("This daemon only, while the store is down", "warn");
  return badge(scope === "fleet" ? "Whole fleet" : "This daemon only");
}

let typing = 0;

/** @param {HTMLInputElement} input */
function keepInAddress({ name, value, type, checked }) {
  const all = params();
  const given = type === "checkbox" && !checked ? "" : value.trim();
  all.delete("after");
  all.delete(name);
  if (given) all.set(name, given);
  history.replaceState(null, "", `${location.hash.split("?")[0] || "#/"}?${all}`);
  clearTimeout(typing);
  typing = setTimeout(refresh, type === "search" ? 250 : 0);
}

/**
 * @param {string} name
 * @param {string} label
 */
export function textControl(name, label) {
  const value = params().get(name) ?? "";
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return h("input", {
    type: "search",
    name,
    value,
    placeholder: label,
    "aria-label": label,
    ...plain,
  });
}

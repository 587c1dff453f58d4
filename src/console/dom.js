// Building elements. Text only ever becomes a text node, so no key or note can be markup.

/** @typedef {Node | string | false | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | undefined>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined)
      element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
const present = (children) => children.filter((it) => it !== false && it !== undefined);

/** @param {string} selector */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/**
 * Gives an element new children, and keeps the keyboard's place among them.
 * @param {HTMLElement} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const focused = document.activeElement;
  const id = element.contains(focused) && focused?.getAttribute("data-id");
  element.replaceChildren(...present(children));
  if (id) focus(id);
}

/** @param {string} id */
export function focus(id) {
  const found = document.querySelector(`[data-id="${CSS.escape(id)}"]`);
  (found instanceof HTMLElement ? found : find("main")).focus({ preventScroll: true });
}

/**
 * Users' text, with what would be unseen, or would turn the text around it, spelt out.
 * @param {string} text
 */
export function shown(text, kind = "key") {
  const escape = (/** @type {string} */ it) => `\\u{${it.codePointAt(0)?.toString(16)}}`;
  return h("bdi", { class: kind }, text.replace(/\p{C}|^\s|\s$/gu, escape));
}

/**
 * @param {string} path
 * @param {Record<string, string>} params
 * @param {Child[]} children
 */
export function link(path, params, ...children) {
  const href = `#${path}?${new URLSearchParams(params)}`;
  return h("a", { href, "data-id": href }, ...children);
}

/** @param {{ policy: string, key: string }} target */
export const keyLink = ({ policy, key }) => link("/key", { key, policy }, shown(key));

/**
 * @param {string} label
 * @param {() => void} action
 * @param {Parameters<typeof h>[1]} attributes
 */
export function button(label, action, attributes = {}) {
  const element = h("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", action);
  return element;
}

/**
 * On a narrow screen, each cell shows its column's heading.
 * @param {string[]} headings
 * @param {(Child | Child[])[][]} rows
 * @param {string[]} numbers the headings of those that are set to the right
 */
export function table(headings, rows, numbers = []) {
  const kind = (label = "") => numbers.includes(label) && "number";
  const cells = (/** @type {(Child | Child[])[]} */ row) =>
    row.map((it, at) =>
      h(
        "td",
        { "data-label": headings[at], class: kind(headings[at]) },
        h("div", {}, ...[it].flat()),
      ),
    );
  const head = h("tr", {}, ...headings.map((it) => h("th", { scope: "col", class: kind(it) }, it)));
  return h(
    "table",
    {},
    h("thead", {}, head),
    h("tbody", {}, ...rows.map((it) => h("tr", {}, ...cells(it)))),
  );
}

/**
 * @param {string} text
 * @param {"" | "bad" | "warn" | "good"} tone
 */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @param {Child[]} children */
export const remark = (...children) => h("p", { class: "remark" }, ...children);

/** @param {Child[]} children */
export const empty = (...children) => h("p", { class: "empty" }, ...children);

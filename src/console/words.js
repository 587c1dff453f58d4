// Numbers, times and rules, for people to read.
/** @import { Count, Rule, Tenure } from "./messages.js" */
/** @import { Child } from "./dom.js" */
import { h, shown } from "./dom.js";

/** How far the daemon's clock is ahead of this machine's, in seconds. */
let ahead = 0;

/** @param {number} daemonsTime */
export function setClock(daemonsTime) {
  ahead = daemonsTime - Date.now() / 1000;
}

export const now = () => Date.now() / 1000 + ahead;

/** @param {Count | number} count */
export const amount = (count) => Number(count ?? 0);

const numbers = new Intl.NumberFormat("en", { maximumSignificantDigits: 16 });
/** @param {Count | number} count */
export const number = (count) => numbers.format(amount(count));

const dates = new Intl.DateTimeFormat("en-GB", {
  year: "numeric",
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  timeZoneName: "short",
});
/** @param {number} seconds */
export const date = (seconds) => dates.format(seconds * 1000);

const times = new Intl.DateTimeFormat("en-GB", { timeStyle: "short" });
/** @param {number} seconds */
export const timeOfDay = (seconds) => times.format(seconds * 1000);

const lengths = new Intl.RelativeTimeFormat("en");
const UNITS = /** @type {const} */ ([
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
]);

/**
 * Such as "in 3 hours".
 * @param {number} seconds
 */
export function relative(seconds) {
  const left = seconds - now();
  const [unit, size] = UNITS.find(([, it]) => Math.abs(left) >= 2 * it) ?? ["second", 1];
  const text = Math.abs(left) < 1 ? "now" : lengths.format(Math.round(left / size), unit);
  return h("time", { title: date(seconds) }, text);
}

/**
 * As on the command line.
 * @param {Rule} rule
 */
export function describe({ strategy, config, options }) {
  const numbered = Object.entries(config).map(([name, it]) => [name, Number(it.toPrecision(15))]);
  const all = [...numbered.sort(), ...Object.entries(options ?? {}).sort()];
  return h("code", {}, [strategy, ...all.map((it) => it.join("="))].join(" "));
}

/**
 * When an entry ends, who set it, and why.
 * @param {Tenure} entry
 * @returns {Child[]}
 */
export function tenure({ endsAtSec, setBy, note }) {
  return [
    endsAtSec ? ` until ${date(endsAtSec)}` : " with no end",
    ...(setBy ? [", set by ", shown(setBy, "")] : []),
    ...(note ? [": ", shown(note, "note")] : []),
  ];
}

/** @type {Record<string, string>} */
const REASONS = {
  over_limit: "Over its limit",
  cost_exceeds_limit: "Costs more than the whole limit",
  blocked: "Blocked",
  memory_full: "Memory was full",
  store_down: "The store was down",
  overloaded: "The store was overloaded",
  queue_full: "Too many were waiting",
};

/** @param {string} name */
export const reason = (name) => REASONS[name] ?? name;

/**
 * @param {Count} used
 * @param {Count} limit
 */
export function usageBar(used, limit) {
  const part = amount(limit) ? Math.min(amount(used) / amount(limit), 1) : 1;
  const filled = h("span", { class: part === 1 ? "bad" : part >= 0.8 && "warn" });
  filled.style.width = `${100 * part}%`;
  // The same figures always stand beside it.
  return h("span", { class: "bar", "aria-hidden": "true" }, filled);
}

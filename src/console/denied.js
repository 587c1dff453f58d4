// Who is being limited, and why.
/** @import { DeniedKey } from "./messages.js" */
/** @import { Loaded, Page } from "./panel.js" */
import { call } from "./api.js";
import { badge, empty, h, keyLink, remark, table } from "./dom.js";
import { Panel, params, textControl } from "./panel.js";
import { number, reason, relative, usageBar } from "./words.js";

const KEYS_SHOWN = 100;
/** @type {Record<string, string>} */
const PERIODS = {
  60: "last minute",
  300: "last 5 minutes",
  900: "last 15 minutes",
  3600: "last hour",
};

/** @returns {Page} */
export function limitedPage() {
  const since = () => Object.keys(PERIODS).find((it) => it === params().get("since")) ?? "300";
  const choices = Object.entries(PERIODS).map(([value, name]) =>
    h("option", { value, selected: value === since() }, `The ${name}`),
  );
  const period = h("select", { name: "since", "aria-label": "Period" }, ...choices);
  const load = () =>
    denials({ sinceSec: Number(since()), count: KEYS_SHOWN, policy: params().get("policy") ?? "" });
  return {
    title: "Limited",
    panels: [
      new Panel("Who is being limited", load, textControl("policy", "Only this policy"), period),
    ],
  };
}

/**
 * @param {{ sinceSec: number, count: number, policy?: string }} query
 * @returns {Promise<Loaded>}
 */
export async function denials(query) {
  const {
    keys = [],
    unknownPolicy,
    degraded,
  } = await call("ListDeniedKeys", { ...query, fleet: true });
  const none = unknownPolicy
    ? "There is no policy of that name."
    : `Nobody was denied in the ${PERIODS[query.sinceSec]}.`;
  const isCut =
    keys.length === KEYS_SHOWN &&
    remark(`These are the ${KEYS_SHOWN} most denied. Look up any other by its key.`);
  return {
    scope: degraded ? "degraded" : "fleet",
    body: [keys.length ? deniedTable(keys) : empty(none), isCut],
  };
}

/** @param {DeniedKey[]} keys */
export function deniedTable(keys) {
  const rows = keys.map((it) => [
    keyLink(it),
    it.policy,
    [reason(it.reason), " ", it.shadow && badge("Shadow", "warn")],
    // Only these two depend on usage.
    ["over_limit", "cost_exceeds_limit"].includes(it.reason)
      ? [usageBar(it.used, it.limit), " ", `${number(it.used)} of ${number(it.limit)}`]
      : "–",
    number(it.denied),
    relative(it.deniedAtSec),
  ]);
  return table(["Key", "Policy", "Reason", "Used then", "Denials", "Latest"], rows, [
    "Denials",
    "Latest",
  ]);
}

// One key under every policy.
/** @import { AccessEntry, DeniedKey, KeyView, Status } from "./messages.js" */
/** @import { Child } from "./dom.js" */
/** @import { Loaded, Page } from "./panel.js" */
import { actionsFor, endButton, whyNot } from "./actions.js";
import { call, causeOf, codeOf } from "./api.js";
import { deniedTable } from "./denied.js";
import { badge, empty, h, remark, shown, table } from "./dom.js";
import { Panel, params, textControl } from "./panel.js";
import { amount, date, describe, number, relative, tenure, usageBar } from "./words.js";

const POLICIES_SHOWN = 20;

/** @returns {Page} */
export function keyPage() {
  const key = params().get("key") ?? "";
  const title = h("span", {}, "Key ", shown(key));
  return {
    title: "Key",
    panels: [
      new Panel(title, (it) => load(key, it), textControl("policy", "Add a policy by name")),
    ],
  };
}

/**
 * @param {string} key
 * @param {Status} status
 * @returns {Promise<Loaded>}
 */
async function load(key, status) {
  const [{ keys: known = [] }, { keys: denials = [], degraded }] = await Promise.all([
    call("InspectKey", { key }),
    call("ListDeniedKeys", { key, fleet: true, sinceSec: 3600, count: POLICIES_SHOWN }),
  ]);
  // A key that was denied a while ago may have no usage left, and still need a higher limit.
  const wanted = new Set([params().get("policy") ?? "", ...denials.map((it) => it.policy)]);
  const first = [...wanted]
    .filter((it) => it && it !== "*" && !isEnvoys(it))
    .map(async (policy) => {
      const found = known.find((it) => it.policy === policy);
      return found ?? call("GetKey", { policy, key }).catch((error) => missing(policy, error));
    });
  const others = known
    .filter((it) => !wanted.has(it.policy))
    .sort((a, b) => pressure(b) - pressure(a));
  const all = [...(await Promise.all(first)), ...others];

  const cards = all
    .slice(0, POLICIES_SHOWN)
    .map((it) => (it instanceof Node ? it : card(it, key, status)));
  const none =
    "No policy holds usage, credit, an override or a block for this key. Keys must match exactly.";
  const rest = `These are ${POLICIES_SHOWN} of ${number(all.length)} policies. Add any other by its name.`;
  return {
    scope: degraded || known.some((it) => it.degraded) ? "degraded" : "fleet",
    body: [
      all.length > 0 && whyNot(status),
      all.length ? h("div", { class: "cards wide" }, ...cards) : empty(none),
      all.length > POLICIES_SHOWN && remark(rest),
      ...recentDenials(denials),
    ],
  };
}

/** @param {string} policy */
const isEnvoys = (policy) => policy.startsWith("envoy@");

/** @param {KeyView} view */
const pressure = (view) => amount(view.used) / Math.max(amount(view.limit), 1);

/**
 * @param {string} policy
 * @param {unknown} error
 */
function missing(policy, error) {
  if (!["not_found", "invalid_argument", "permission_denied"].includes(codeOf(error))) throw error;
  return h(
    "article",
    {},
    h("h3", {}, shown(policy, "")),
    remark(`It cannot be shown: ${causeOf(error)}.`),
  );
}

/**
 * @param {DeniedKey[]} denials
 * @returns {Child[]}
 */
function recentDenials(denials) {
  const command = h("code", {}, "limiterd inspect --domain");
  return [
    h("h3", { class: "part" }, "Denials in the last hour"),
    denials.length
      ? deniedTable(denials)
      : remark("It is not among the keys that were denied most."),
    denials.some((it) => isEnvoys(it.policy)) &&
      remark("Envoy's rules are no policies. To see one's usage, run ", command, "."),
  ];
}

/**
 * @param {KeyView} view
 * @param {string} given
 * @param {Status} status
 */
function card(view, given, status) {
  const { policy, key, used, limit, remaining, credit, access, override, tier, decidedAtSec } =
    view;
  const after = (seconds = 0) => [
    relative(decidedAtSec + seconds),
    `, on ${date(decidedAtSec + seconds)}`,
  ];
  const end = (/** @type {Parameters<typeof endButton>[0]} */ entry) => [
    " ",
    endButton(entry, status, policy),
  ];
  /** @type {Record<string, Child[] | false | undefined>} */
  const facts = {
    "Counted as": key !== given && [shown(key)],
    Access: access && [...listed(access), ...end({ policy: access.policy, access })],
    "Limit from": override
      ? ["An override", ...tenure(override), ...end({ policy, override })]
      : [tier ? `The tier ${tier}` : "The policy"],
    Rule: [describe(view)],
    "Next allowed": view.retryAfterSec !== undefined && after(view.retryAfterSec),
    Resets: view.resetAfterSec !== undefined && after(view.resetAfterSec),
    Credit: credit !== undefined && [number(credit)],
  };
  const rows = Object.entries(facts).flatMap(([name, it]) =>
    it ? [h("dt", {}, name), h("dd", {}, ...it)] : [],
  );
  const left = h("span", {}, `${number(remaining)} left`);
  return h(
    "article",
    { "aria-label": policy },
    h("h3", {}, policy, standing(view)),
    h(
      "p",
      { class: "usage" },
      h("span", {}, h("b", {}, number(used)), ` of ${number(limit)} used`),
      left,
    ),
    usageBar(used, limit),
    h("dl", {}, ...rows),
    ...leases(view),
    ...periods(view),
    actionsFor(view, status),
  );
}

/** @param {KeyView} view */
function standing({ access, remaining, shadow }) {
  if (shadow) return badge("Shadow: it denies nothing", "warn");
  if (access)
    return access.access === "ACCESS_BLOCK" ? badge("Blocked", "bad") : badge("Exempt", "good");
  return amount(remaining) ? badge("Within its limit", "good") : badge("Nothing left", "bad");
}

/** @param {AccessEntry} entry */
function listed(entry) {
  const verb = entry.access === "ACCESS_BLOCK" ? " is blocked" : " is exempt";
  return [shown(entry.key), verb, entry.policy === "*" && " under every policy", ...tenure(entry)];
}

/** @param {KeyView} view */
function leases({ leases: all }) {
  const rows = all?.map((it) => [
    h("code", {}, it.leaseId),
    number(it.cost),
    relative(it.endsAtSec),
  ]);
  return rows ? [h("h4", {}, "Leases"), table(["Id", "Cost", "Ends"], rows, ["Cost", "Ends"])] : [];
}

/** @param {KeyView} view */
function periods({ periods: all }) {
  const rows = all?.map((it) => [
    date(it.startsAtSec),
    date(it.endsAtSec),
    number(it.used),
    number(it.creditUsed),
  ]);
  const headings = ["From", "To", "Used", "From credit"];
  return rows ? [h("h4", {}, "Past periods"), table(headings, rows, headings.slice(2))] : [];
}

// The overrides, blocks and exemptions that end.
/** @import { Status } from "./messages.js" */
/** @import { Loaded, Page } from "./panel.js" */
import { endButton, whyNot } from "./actions.js";
import { call } from "./api.js";
import { badge, empty, h, keyLink, link, remark, shown, table } from "./dom.js";
import { Panel, params, textControl } from "./panel.js";
import { date, describe, relative } from "./words.js";

/** @returns {Page} */
export function timedPage() {
  const box = h("input", {
    type: "checkbox",
    name: "back-offs",
    value: "yes",
    checked: params().has("back-offs"),
  });
  const controls = [
    textControl("policy", "Only this policy"),
    h("label", {}, box, " With callers' back-offs"),
  ];
  return {
    title: "Overrides and blocks",
    panels: [new Panel("Timed overrides and blocks", load, ...controls)],
  };
}

/**
 * @param {Status} status
 * @returns {Promise<Loaded>}
 */
async function load(status) {
  const given = Object.fromEntries(params());
  const query = {
    policy: given.policy ?? "",
    pageToken: given.after ?? "",
    withBackOffs: "back-offs" in given,
  };
  const { entries = [], nextPageToken } = await call("ListTimedEntries", query);
  const rows = entries.map((entry) => {
    const { policy, override, access } = entry;
    const { key, endsAtSec = 0, setBy, note } = override ?? access;
    const kind =
      access?.access === "ACCESS_BLOCK" ? badge("Block", "bad") : badge("Exemption", "good");
    return [
      keyLink({ policy, key }),
      policy === "*" ? "Every policy" : policy,
      override ? [badge("Override"), " ", describe(override)] : kind,
      [relative(endsAtSec), h("small", {}, date(endsAtSec))],
      shown(setBy ?? "–", ""),
      shown(note ?? "–", "note"),
      endButton(entry, status),
    ];
  });
  const headings = ["Key", "Policy", "Entry", "Ends", "Set by", "Note", "Action"];
  const next =
    nextPageToken !== undefined &&
    remark(link("/timed", { ...given, after: nextPageToken }, "Next page"));
  const none = query.pageToken
    ? "There are no more."
    : "No timed override, block or exemption is in force.";
  return {
    scope: "fleet",
    body: rows.length ? [whyNot(status), table(headings, rows), next] : [empty(none)],
  };
}

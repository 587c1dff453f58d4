// The first page: the last hour, and who is being limited.
/** @import { Status } from "./messages.js" */
/** @import { Loaded, Page } from "./panel.js" */
import { chart, sum } from "./chart.js";
import { denials } from "./denied.js";
import { badge, empty, h, link, remark } from "./dom.js";
import { Panel, params, textControl } from "./panel.js";
import { number, timeOfDay } from "./words.js";

export const POLICIES_SHOWN = 12;

/** @returns {Page} */
export function overviewPage() {
  const more = link("/limited", {}, "See more");
  return {
    title: "Overview",
    panels: [
      new Panel("The last hour", total),
      new Panel("Limited in the last 5 minutes", () => denials({ sinceSec: 300, count: 5 }), more),
      new Panel("Policies", policies, textControl("search", "Find a policy")),
    ],
  };
}

/**
 * @param {Status} status
 * @returns {Loaded}
 */
function total({ total: all, nowSec, startedAtSec }) {
  const isYoung = nowSec - startedAtSec < 3600;
  const since =
    isYoung &&
    remark(`This daemon started at ${timeOfDay(startedAtSec)}, and knows nothing from before.`);
  const isIdle = sum([...all.allowed, ...all.denied, ...all.shadowDenied]) === 0;
  return {
    scope: "daemon",
    body: [isIdle ? empty("No calls have been decided.") : chart(all, nowSec), since],
  };
}

/**
 * @param {Status} status
 * @returns {Loaded}
 */
function policies({ policies: all = [], policyCount = 0, nowSec }) {
  const cards = all.map((it) => {
    const name = link("/limited", { policy: it.policy, since: "3600" }, it.policy);
    return h(
      "article",
      {},
      h("h3", {}, name, it.shadow && badge("Shadow", "warn")),
      chart(it, nowSec),
    );
  });
  const none = params().get("search")
    ? "No policy has that in its name."
    : "There are no policies to show.";
  const rest = `These are the ${all.length} most denied of ${number(policyCount)}. Find any other by its name.`;
  const body = [
    all.length ? h("div", { class: "cards" }, ...cards) : empty(none),
    policyCount > all.length && remark(rest),
  ];
  return { scope: "daemon", body };
}

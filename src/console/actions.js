// What can be done to a key.
/** @import { Access, KeyView, Status, TimedEntry } from "./messages.js" */
/** @import { Change } from "./dialog.js" */
/** @import { Child } from "./dom.js" */
import { call } from "./api.js";
import { confirm } from "./dialog.js";
import { button, h, shown } from "./dom.js";
import { amount, date, now, number } from "./words.js";

/** @param {Status} status */
export function whyNot({ mayOperate, token }) {
  const why = `The token ${token} has the role read, so it can change nothing. That takes the role operate.`;
  return !mayOperate && h("p", { class: "notice" }, why);
}

/**
 * @param {KeyView} view
 * @param {Status} status
 */
export function actionsFor(view, status) {
  /** @type {[string, () => Change][]} */
  const changes = [
    ["Raise limit", () => raise(view)],
    ["Exempt", () => setAccess(view, "ACCESS_EXEMPT")],
    ["Block", () => setAccess(view, "ACCESS_BLOCK")],
    ["Reset", () => reset(view)],
  ];
  if (view.credit !== undefined) changes.splice(1, 0, ["Grant credit", () => credit(view)]);
  const buttons = changes.map(([label, change]) =>
    button(label, () => confirm(change()), {
      disabled: !status.mayOperate,
      "data-id": `${label} ${view.policy}`,
    }),
  );
  return h("div", { class: "actions" }, ...buttons);
}

/**
 * There is none for a lasting entry, which may be the config file's.
 * @param {TimedEntry} entry
 * @param {Status} status
 * @param {string} place tells it from the same entry's other buttons
 */
export function endButton({ policy, override, access }, status, place = "") {
  const { key, endsAtSec } = override ?? access;
  const what = override ? "timed overrides" : "timed blocks and exemptions";
  /** @type {Change} */
  const change = {
    title: "End now",
    fields: [],
    effect: () => [
      `This ends all ${what} of `,
      ...named({ policy, key }),
      ". Any entry with no end stays in force.",
    ],
    async make() {
      await call(override ? "DeleteOverride" : "DeleteAccess", { policy, key, timedOnly: true });
      return [`Ended the ${what} of `, ...named({ policy, key }), "."];
    },
  };
  const id = `End ${place} ${policy} ${what} ${endsAtSec} ${key}`;
  return (
    endsAtSec !== undefined &&
    button("End", () => confirm(change), {
      disabled: !status.mayOperate,
      "data-id": id,
      class: "small",
    })
  );
}

/** @param {{ policy: string, key: string }} target */
const named = ({ policy, key }) => [
  shown(key),
  policy === "*" ? " under every policy" : ` under ${policy}`,
];

/**
 * @param {string} label
 * @param {Parameters<typeof h>[1]} attributes
 */
function field(label, attributes) {
  const input = h("input", { required: true, autocomplete: "off", ...attributes });
  return { input, element: h("label", {}, label, input) };
}

const noteField = () => field("Note, such as a ticket's number", { maxlength: 256 });

/** @param {number} hours */
function untilField(hours) {
  const local = (/** @type {number} */ seconds) => {
    const offset = 60 * new Date(1000 * seconds).getTimezoneOffset();
    return new Date(1000 * (seconds - offset)).toISOString().slice(0, 16);
  };
  const value = local(now() + 3600 * hours);
  const { input, element } = field("Until", {
    type: "datetime-local",
    value,
    min: local(now() + 60),
  });
  const end = () => new Date(input.value).getTime() / 1000;
  return {
    element,
    ttlSec: () => end() - now(),
    text: () => ` until ${end() ? date(end()) : "…"}`,
  };
}

/**
 * Says that a change was made, and how the key stands after it.
 * @param {KeyView} view
 * @param {string} done
 * @returns {Promise<Child[]>}
 */
async function outcome({ policy, key }, done, until = "") {
  const standing = await call("GetKey", { policy, key }).then(
    ({ used, limit, remaining, access }) =>
      access
        ? `It is now ${access.access === "ACCESS_BLOCK" ? "blocked" : "exempt"}.`
        : `It has now used ${number(used)} of ${number(limit)}, and has ${number(remaining)} left.`,
    () => "",
  );
  return [`${done} `, ...named({ policy, key }), `${until}. ${standing}`];
}

/**
 * A bucket's rate goes up with its capacity, or the key would gain one burst and no more.
 * @param {KeyView} view
 * @param {number} limit
 */
function scaled({ config }, limit) {
  const size = "capacity" in config ? "capacity" : "limit";
  const rates = Object.entries(config).filter(([name]) => name.endsWith("PerSec"));
  const factor = config[size] ? limit / config[size] : 1;
  return { [size]: limit, ...Object.fromEntries(rates.map(([name, it]) => [name, it * factor])) };
}

/**
 * @param {KeyView} view
 * @returns {Change}
 */
function raise(view) {
  const { policy, key, strategy, config, options, override } = view;
  const limit = field("New limit", { type: "number", min: 1, value: 2 * amount(view.limit) || 1 });
  const [until, note] = [untilField(24), noteField()];
  const changed = () => scaled(view, limit.input.valueAsNumber || 0);
  const round = (it = 0) => number(Number.isInteger(it) ? it : Number(it.toPrecision(4)));
  const steps = () =>
    Object.entries(changed()).map(
      ([name, it]) => `${name} from ${round(config[name])} to ${round(it)}`,
    );
  return {
    title: "Raise limit",
    fields: [limit.element, until.element, note.element],
    effect: () => [
      "For ",
      ...named(view),
      `, this takes ${steps().join(" and ")},${until.text()}. What it has used stays used.`,
      view.access && " Its block or exemption still comes first.",
    ],
    async make() {
      // Over another override it must list everything, or it could undo that one's window and set usage aside.
      const rule = override
        ? { strategy, options, config: { ...config, ...changed() } }
        : { config: changed() };
      await call("SetOverride", {
        policy,
        key,
        ...rule,
        ttlSec: until.ttlSec(),
        note: note.input.value,
      });
      return outcome(view, "Set the limit of", until.text());
    },
  };
}

/**
 * @param {KeyView} view
 * @param {Access} access
 * @returns {Change}
 */
function setAccess(view, access) {
  const [until, note] = [untilField(1), noteField()];
  const [title, done, effect] =
    access === "ACCESS_BLOCK"
      ? ["Block", "Blocked", "be denied"]
      : ["Exempt", "Exempted", "be allowed, and not counted,"];
  return {
    title,
    fields: [until.element, note.element],
    effect: () => ["Every request of ", ...named(view), ` will ${effect}${until.text()}.`],
    async make() {
      const { policy, key } = view;
      await call("SetAccess", {
        policy,
        key,
        access,
        ttlSec: until.ttlSec(),
        note: note.input.value,
      });
      return outcome(view, done, until.text());
    },
  };
}

/**
 * @param {KeyView} view
 * @returns {Change}
 */
function credit(view) {
  const [given, note] = [field("Amount", { type: "number", min: 1 }), noteField()];
  // One id for all tries from this dialog, so that it is granted once.
  const requestId = `console-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;
  const sum = () => given.input.valueAsNumber || 0;
  return {
    title: "Grant credit",
    fields: [given.element, note.element],
    effect: () => [
      ...named(view),
      ` will get ${number(sum())} of credit, beside its ${number(view.credit)}. Credit pays for usage past the limit, and never expires.`,
    ],
    async make() {
      const { policy, key } = view;
      await call("Credit", { policy, key, amount: sum(), requestId, note: note.input.value });
      return outcome(view, `Granted ${number(sum())} of credit to`);
    },
  };
}

/**
 * @param {KeyView} view
 * @returns {Change}
 */
function reset(view) {
  const note = noteField();
  return {
    title: "Reset",
    fields: [note.element],
    effect: () => [
      `This forgets the ${number(view.used)} used by `,
      ...named(view),
      ", and cannot be undone. Any credit, past periods, overrides and blocks stay.",
      view.leases && " Its leases end.",
    ],
    async make() {
      await call("ResetKey", { policy: view.policy, key: view.key, note: note.input.value });
      return outcome(view, "Reset");
    },
  };
}

// Asking before a change, and showing its result.
/** @import { Child } from "./dom.js" */
import { causeOf, codeOf } from "./api.js";
import { button, fill, find, focus, h } from "./dom.js";
import { refresh } from "./panel.js";

/**
 * @typedef {object} Change
 * @property {string} title
 * @property {Child[]} fields
 * @property {() => Child[]} effect what will happen, given the fields as they stand
 * @property {() => Promise<Child[]>} make gives what has happened
 */

/** @param {Change} change */
export function confirm({ title, fields, effect, make }) {
  const opener = document.activeElement?.getAttribute("data-id") ?? "";
  const preview = h("p", { class: "effect", "aria-live": "polite" }, ...effect());
  const [failure, submit] = [
    h("p", { class: "error", role: "alert" }),
    h("button", { class: "primary" }, title),
  ];
  const buttons = h(
    "div",
    { class: "actions" },
    button("Cancel", () => dialog.close()),
    submit,
  );
  const form = h("form", {}, h("h2", {}, title), ...fields, preview, failure, buttons);
  const dialog = h("dialog", { "aria-label": title }, form);

  form.addEventListener("input", () => fill(preview, ...effect()));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    [submit.ariaDisabled, failure.textContent] = ["true", ""];
    try {
      showResult(...(await make()));
      dialog.close();
    } catch (error) {
      failure.textContent = ["unavailable", "deadline_exceeded"].includes(codeOf(error))
        ? `It may or may not have been done: ${causeOf(error)}. It is safe to send again.`
        : `Nothing was changed: ${causeOf(error)}.`;
      if (!dialog.open) showResult(failure);
    }
    submit.ariaDisabled = null;
    refresh();
  });
  dialog.addEventListener("close", () => {
    dialog.remove();
    focus(opener);
  });
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {Child[]} result */
function showResult(...result) {
  const place = find("#result");
  fill(
    place,
    h("div", {}, ...result),
    button("Dismiss", () => fill(place)),
  );
}

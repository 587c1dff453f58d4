// Signing in, choosing the page by the address, and keeping it up to date.
/** @import { Status } from "./messages.js" */
/** @import { Page, Panel } from "./panel.js" */
import { call, causeOf, codeOf, session } from "./api.js";
import { limitedPage } from "./denied.js";
import { button, empty, fill, find, h, remark } from "./dom.js";
import { keyPage } from "./key.js";
import { overviewPage, POLICIES_SHOWN } from "./overview.js";
import { params } from "./panel.js";
import { timedPage } from "./timed.js";
import { now, setClock, timeOfDay } from "./words.js";

const EVERY_MS = 5000;
/** A page that is slow to load waits this many times as long, so that it never keeps the daemon busy. */
const REST = 20;

/** @type {Record<string, () => Page>} */
const PAGES = { "/": overviewPage, "/limited": limitedPage, "/key": keyPage, "/timed": timedPage };

const hasTokens = document.body.dataset.hasTokens === "true";
const main = find("main");
/** @type {Panel[]} */
let panels = [];
let [timer, updates, loadedAt] = [0, 0, 0];

function showPage() {
  if (hasTokens && !session.token) return signIn();
  const path = location.hash.slice(1).split("?")[0] || "/";
  const page = (Object.hasOwn(PAGES, path) && PAGES[path]?.()) || {
    title: "Not found",
    panels: [],
  };
  for (const it of document.querySelectorAll("nav a")) {
    it.ariaCurrent = it.getAttribute("href") === `#${path}` ? "page" : null;
  }
  [document.title, panels, loadedAt] = [`${page.title} · limiterd`, page.panels, 0];
  const sections = panels.map((it) => it.element);
  fill(
    main,
    h("h1", { class: "unseen" }, page.title),
    ...sections,
    !panels.length && empty("There is no such page."),
  );
  document.body.classList.remove("signed-out");
  void update();
}

async function update() {
  clearTimeout(timer);
  if (hasTokens && !session.token) return;
  const [turn, started] = [++updates, performance.now()];
  try {
    const status = await call("GetStatus", {
      search: params().get("search") ?? "",
      count: POLICIES_SHOWN,
    });
    if (turn !== updates) return;
    showStatus(status);
    await Promise.all(panels.map((it) => it.update(status)));
    loadedAt = now();
  } catch (error) {
    if (turn !== updates) return;
    if (hasTokens && ["unauthenticated", "permission_denied"].includes(codeOf(error)))
      return signIn(causeOf(error));
    const age = loadedAt ? `These figures are from ${timeOfDay(loadedAt)}. ` : "";
    showBanners([`This page is not up to date: ${causeOf(error)}. ${age}Trying again…`]);
    main.classList.add("stale");
    document.querySelector(".health")?.remove();
    for (const it of panels) it.stopWaiting();
  }
  if (turn !== updates) return;
  const pause = Math.min(Math.max(EVERY_MS, REST * (performance.now() - started)), 30_000);
  timer = setTimeout(() => document.hidden || update(), main.matches(".stale") ? EVERY_MS : pause);
}

/** @param {Status} status */
function showStatus({ nowSec, problems = [], fleetSize, token }) {
  setClock(nowSec);
  main.classList.remove("stale");
  showBanners(problems.map((it) => (fleetSize ? `At this daemon: ${it.message}` : it.message)));
  const daemons = fleetSize ? `1 of ${fleetSize} in a fleet` : "";
  const health = h(
    "span",
    { class: problems.length ? "health bad" : "health" },
    problems.length ? "Needs attention" : "Healthy",
  );
  const signOut =
    token !== undefined &&
    button(`Sign out ${token}`, () => signIn(), { class: "small", "data-id": "sign out" });
  fill(find("#who"), health, daemons && h("span", {}, daemons), signOut);
}

/** @param {string[]} messages */
function showBanners(messages) {
  const banners = find("#banners");
  // A screen reader would else read them out every few seconds.
  if (banners.textContent !== messages.join(""))
    fill(banners, ...messages.map((it) => h("p", {}, it)));
}

/** The address stays as it is, so a link from a ticket leads on to its key. */
function signIn(cause = "") {
  [session.token, panels, document.title] = ["", [], "Sign in · limiterd"];
  updates++;
  document.querySelector("dialog")?.close();
  for (const part of ["#who", "#banners", "#result"]) fill(find(part));
  const input = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "[ -~]+",
  });
  const form = h(
    "form",
    { class: "sign-in" },
    h("h1", {}, "Sign in"),
    h("label", {}, "Your token", input),
    h("p", { class: "error", role: "alert" }, cause && `That token was refused: ${cause}.`),
    h("button", { class: "primary" }, "Sign in"),
    remark(
      "It needs the role read, operate or admin. It is forgotten when you close or reload this page.",
    ),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    session.token = input.value.trim();
    showPage();
    main.focus();
  });
  document.body.classList.add("signed-out");
  main.classList.remove("stale");
  fill(main, form);
  input.focus();
}

const searchBox = /** @type {HTMLInputElement} */ (find("#search input"));
find("#search").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = `/key?${new URLSearchParams({ key: searchBox.value.trim() })}`;
  searchBox.value = "";
});
document.addEventListener("keydown", (event) => {
  if (
    event.key !== "/" ||
    event.target instanceof HTMLInputElement ||
    event.ctrlKey ||
    event.metaKey
  )
    return;
  event.preventDefault();
  searchBox.focus();
});
window.addEventListener("hashchange", () => {
  fill(find("#result"));
  showPage();
  scrollTo(0, 0);
  if (panels.length) main.focus({ preventScroll: true });
});
window.addEventListener("refresh", update);
document.addEventListener("visibilitychange", () => document.hidden || update());
// The charts are drawn in the colours of the moment.
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", update);
showPage();

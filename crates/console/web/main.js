// Chooses the page for the address, once the visitor is known.

import { ApiError, get, logOut } from "./api.js";
import { h, paint } from "./dom.js";
import { groupPage, groupsPage } from "./pages/groups.js";
import { loginPage } from "./pages/login.js";
import { overviewPage } from "./pages/overview.js";
import { topicPage } from "./pages/topic.js";
import { topicsPage } from "./pages/topics.js";
import { treePage } from "./pages/tree.js";
import { View, explain } from "./view.js";
import { badge, empty } from "./widgets.js";

const THEME = "zooka-theme";
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const corner = /** @type {HTMLElement} */ (document.querySelector("#session"));

/** @type {?View} */
let view = null;

/** The parts of the address after `#/`. */
function route() {
  try {
    return location.hash.slice(2).split("/").map(decodeURIComponent);
  } catch {
    return ["?"];
  }
}

/** @param {import("./api.js").Session} session */
function show(session) {
  view?.leave();
  document.querySelector("dialog")?.close();
  const [page = "", name, tab] = route();
  for (const link of document.querySelectorAll("body > header nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${page}` ? "page" : null;
  }
  view = new View(h("div", "page"), session);
  main.replaceChildren(view.root);
  if (page === "") overviewPage(view);
  else if (page === "topics" && name) topicPage(view, name, tab ?? "");
  else if (page === "topics") topicsPage(view);
  else if (page === "groups" && name !== undefined) groupPage(view, name);
  else if (page === "groups") groupsPage(view);
  else if (page === "tree") treePage(view, name === undefined ? null : route().slice(1));
  else view.root.append(empty("There is no such page", h("a", { href: "#/" }, "See the overview")));
}

async function start() {
  try {
    /** @type {import("./api.js").Session} */
    const session = await get("session");
    paint(
      corner,
      session.read_only && badge("Read-only"),
      session.user !== null && h("span", "muted", session.user),
      session.logins && h("button", { class: "quiet", onclick: logOut }, "Log out"),
    );
    addEventListener("hashchange", () => {
      show(session);
      main.focus({ preventScroll: true });
    });
    show(session);
  } catch (error) {
    const status = error instanceof ApiError ? error.status : 0;
    if (status === 401) return loginPage(main, start);
    paint(main, empty(status === 403 ? "The console is closed" : "One moment", explain(error)));
    if (status !== 403) setTimeout(start, 1000);
  }
}

// A new document, so that nothing that one user saw is left for the next.
addEventListener("logout", () => location.reload());

addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea");
  if (event.key === "/" && !isTyping && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
});

const { style } = document.documentElement;
style.colorScheme = localStorage.getItem(THEME) ?? "";
document.querySelector("#theme")?.addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (style.colorScheme || system) === "dark" ? "light" : "dark";
  style.colorScheme = wanted === system ? "" : wanted;
  localStorage.setItem(THEME, style.colorScheme);
});

start();

// The frame around the pages: routing, sign-in, theme and the state of the connection.

import { connection, get, problemOf, send, session } from "./api.js";
import { h, patch, show } from "./dom.js";
import { poll } from "./live.js";
import { buildPage } from "./pages/build.js";
import { diffPage } from "./pages/diff.js";
import { listPage } from "./pages/list.js";
import { newBuildPage } from "./pages/new_build.js";
import { signInPage } from "./pages/sign_in.js";
import { statusPage } from "./pages/status.js";
import { problemView } from "./problems.js";
import { badge, button, empty, loading, toast } from "./widgets.js";

// A page gets `{ id, query, signal, setHealth }` and returns its elements. `signal` aborts on leaving.
const ROUTES = [
  { pattern: /^\/?$/, page: statusPage, tab: "#/" },
  { pattern: /^\/builds\/?$/, page: listPage, tab: "#/builds" },
  { pattern: /^\/builds\/([\w-]{1,64})$/, page: buildPage, tab: "#/builds" },
  { pattern: /^\/diff$/, page: diffPage, tab: "#/builds" },
  { pattern: /^\/new$/, page: newBuildPage, tab: "#/new" },
  {
    pattern: /^/,
    page: () => empty("There is no such page", h("a", { href: "#/" }, "See the status")),
  },
];
const THEMES = ["auto", "light", "dark"];

const main = document.querySelector("main");
const state = { signedOut: false, offline: false, health: null, theme: "auto" };
let visit = new AbortController();

function leave() {
  visit.abort();
  visit = new AbortController();
  return visit.signal;
}

function route() {
  const signal = leave();
  const [, path, search] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const { pattern, page, tab } = ROUTES.find(({ pattern }) => pattern.test(path));
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === tab ? "page" : null;
  }
  document.title = "hlo2trt";
  if (state.signedOut)
    return show(
      main,
      signInPage(() => setSignedOut(false)),
    );
  const query = new URLSearchParams(search);
  show(main, page({ id: path.match(pattern)[1], query, signal, setHealth }));
  if (page !== statusPage) {
    poll(signal, 10, async (turn) => setHealth(await get("v1/status", turn)));
  }
}

function setHealth({ healthy }) {
  change({ health: healthy ? "healthy" : "degraded" });
}

function setSignedOut(signedOut) {
  if (signedOut === state.signedOut) return;
  session.required = true;
  change({ signedOut, health: null });
  route();
}

function change(changes) {
  const { signedOut, offline, health, theme } = Object.assign(state, changes);
  document.documentElement.dataset.theme = theme;
  document.body.classList.toggle("offline", offline);
  patch(
    document.getElementById("connection"),
    offline && h("p", "The service cannot be reached. What you see may be stale; retrying…"),
  );
  patch(
    document.getElementById("controls"),
    (offline || health) && h("a", { href: "#/" }, badge(offline ? "offline" : health)),
    button(`Theme: ${theme}`, nextTheme, { kind: "quiet" }),
    session.required && !signedOut && button("Sign out", signOut, { kind: "quiet" }),
  );
}

function nextTheme() {
  change({ theme: THEMES[(THEMES.indexOf(state.theme) + 1) % THEMES.length] });
  storage()?.setItem("theme", state.theme);
}

function storage() {
  try {
    return localStorage;
  } catch {
    return null; // The browser is set to keep nothing for this site.
  }
}

function signOut() {
  send("DELETE", "v1/session").then(
    () => setSignedOut(true),
    (error) => toast(problemOf(error).detail),
  );
}

async function start(signal) {
  const { required, signed_in: signedIn } = await get("v1/session", signal);
  session.required = required;
  change({ signedOut: required && !signedIn });
  addEventListener("hashchange", () => {
    route();
    scrollTo(0, 0);
    if (!state.signedOut) main.focus({ preventScroll: true });
  });
  route();
}

connection.addEventListener("reachable", () => change({ offline: false }));
connection.addEventListener("unreachable", () => change({ offline: true }));
connection.addEventListener("unauthorized", () => setSignedOut(true));
// Leaving a page cancels its requests, and nobody needs to hear of that.
addEventListener("unhandledrejection", (event) => {
  if (event.reason?.name === "AbortError") event.preventDefault();
});

change({ theme: storage()?.getItem("theme") ?? "auto" });
show(main, loading("Connecting…"));
poll(visit.signal, 2, start, (problem) => patch(main, problemView(problem)));

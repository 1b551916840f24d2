// The frame around the pages: which one the address names, once the service lets us in.

import { watchConnection } from "./connection.js";
import { h, patch, show } from "./dom.js";
import { startHeader } from "./header.js";
import { watchHealth } from "./health.js";
import { poll } from "./live.js";
import { buildPage } from "./pages/build.js";
import { diffPage } from "./pages/diff.js";
import { listPage } from "./pages/list.js";
import { newBuildPage } from "./pages/new_build.js";
import { signInPage } from "./pages/sign_in.js";
import { statusPage } from "./pages/status.js";
import { problemView } from "./problems.js";
import { account, checkSession } from "./session.js";
import { empty, loading } from "./widgets.js";

// A page gets `{ id, query, signal }` and returns its elements. `signal` aborts on leaving.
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

const main = document.querySelector("main");

/** Makes a function that aborts the signal that it last gave, and gives a new one. */
function succession() {
  let current;
  return () => {
    current?.abort();
    current = new AbortController();
    return current.signal;
  };
}
const [nextVisit, nextSession] = [succession(), succession()];

function route() {
  const signal = nextVisit();
  const [, path, search] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const { pattern, page, tab } = ROUTES.find(({ pattern }) => pattern.test(path));
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === tab ? "page" : null;
  }
  document.title = "hlo2trt";
  const given = { id: path.match(pattern)[1], query: new URLSearchParams(search), signal };
  show(main, (account.signedOut ? signInPage : page)(given));
}

function enter() {
  const signal = nextSession();
  if (!account.signedOut) watchHealth(signal);
  route();
}

function focusPage() {
  if (!account.signedOut) main.focus({ preventScroll: true });
}

async function start(signal) {
  await checkSession(signal);
  account.addEventListener("turn", () => {
    enter();
    focusPage();
  });
  addEventListener("hashchange", () => {
    route();
    scrollTo(0, 0);
    focusPage();
  });
  enter();
}

// Leaving a page cancels its requests, and nobody needs to hear of that.
addEventListener("unhandledrejection", (event) => {
  if (event.reason?.name === "AbortError") event.preventDefault();
});

startHeader();
watchConnection();
show(main, loading("Connecting…"));
poll(nextVisit(), 2, start, (problem) => patch(main, problemView(problem)));

// The live parts of the header: the service's health, the theme, and signing out.

import { session } from "./api.js";
import { h, patch } from "./dom.js";
import * as format from "./format.js";
import { followHealth, health } from "./health.js";
import { account, signOut } from "./session.js";
import { ifStorable } from "./storage.js";
import { badge, button } from "./widgets.js";

const THEMES = ["auto", "light", "dark"];
const MOST_REASONS = 2;

let theme = THEMES.find((name) => name === ifStorable(() => localStorage.theme)) ?? "auto";

export function startHeader() {
  account.addEventListener("change", draw);
  followHealth(new AbortController().signal, draw);
}

function draw() {
  const now = health();
  document.documentElement.dataset.theme = theme;
  document.body.classList.toggle("offline", now.state === "offline");
  patch(
    document.getElementById("controls"),
    now.state && h("a", { href: "#/" }, badge(now.state)),
    button(`Theme: ${theme}`, nextTheme, { kind: "quiet", "data-key": "theme" }),
    session.required &&
      !account.signedOut &&
      button(account.leaving ? "Signing out…" : "Sign out", signOut, { kind: "quiet" }),
  );
  patch(
    document.getElementById("connection"),
    account.failure &&
      h(
        "p.bad",
        { "data-key": "session" },
        `Signing out failed, so you are still signed in. ${account.failure}`,
      ),
    warning(now),
  );
}

function warning({ state, reasons, oldSince }) {
  // A screen reader is to tell the warning once, and not at each second of the age.
  const age =
    oldSince && h("span", { "aria-live": "off" }, `What you see is ${format.age(oldSince)} old.`);
  if (state === "offline") return h("p.bad", "The service cannot be reached. ", age, " Retrying…");
  if (!reasons.length) return null;
  const told = reasons.slice(0, MOST_REASONS).map((reason) => reason.replace(/\.$/, ""));
  const untold = reasons.length - told.length;
  return h(
    "p.warn",
    h("b", state === "degraded" ? "Degraded: " : "Health unknown: "),
    told.join(" · "),
    untold > 0 && [" · ", h("a", { href: "#/" }, `${untold} more`)],
    age && [" · ", age],
  );
}

function nextTheme() {
  theme = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
  draw();
  ifStorable(() => localStorage.setItem("theme", theme));
}

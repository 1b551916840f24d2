// Small parts that several pages use.

import { h, show } from "./dom.js";
import * as format from "./format.js";
import { matcher } from "./matching.js";
import "./presses.js";
import { toast } from "./toasts.js";

export { toast };

const TONES = {
  good: ["succeeded", "passed", "ready", "healthy"],
  bad: ["failed", "broken", "offline"],
  warn: ["draining", "degraded", "inconclusive", "evicted"],
  busy: ["running"],
};

export function badge(state) {
  const tone = Object.keys(TONES).find((tone) => TONES[tone].includes(state));
  return h("span.badge", { class: tone }, format.capitalised(state));
}

export const button = (label, onclick, { kind, ...attributes } = {}) =>
  h("button.button", { type: "button", class: kind, onclick, ...attributes }, label);

export const card = (title, ...body) =>
  h("section.card", { "aria-label": title }, h("h2", title), body);

export const heading = (title, ...aside) => h("div.heading", h("h1", title), aside);

export const empty = (title, ...advice) => h("div.empty", h("strong", title), advice);

export const loading = (what) => h("div.empty", { role: "status" }, h("span.spinner"), what);

export const since = (at) => h("time", { datetime: at, title: format.moment(at) }, format.ago(at));

/** `pairs` maps a term to its description; a term with none is left out. */
export const facts = (pairs) =>
  h(
    "dl.facts",
    Object.entries(pairs).map(([term, said]) =>
      said ? h("div", { "data-key": term }, h("dt", term), h("dd", said)) : null,
    ),
  );

export const table = (titles, rows) =>
  h(
    "table",
    h(
      "thead",
      h(
        "tr",
        titles.map((title) => h("th", { scope: "col" }, title)),
      ),
    ),
    h(
      "tbody",
      rows.map((cells) =>
        h(
          "tr",
          cells.map((cell, k) => h("td", { "data-title": titles[k] }, cell)),
        ),
      ),
    ),
  );

export const meter = (share, label) =>
  h(
    "span.meter",
    { role: "img", "aria-label": label },
    h("span", { style: { width: `${share * 100}%` } }),
  );

/** A section that is drawn when it is first opened. */
export function folded(title, draw) {
  const body = h("div");
  const ontoggle = () => body.hasChildNodes() || show(body, draw());
  return h("details", { ontoggle }, h("summary", title), body);
}

/** `onfound` gets the items that have every word that is typed, and stand on a line that is. */
export const filterInput = (items, { label, placeholder, textOf, placeOf, onfound }) =>
  h("input", {
    type: "search",
    placeholder,
    "aria-label": label,
    oninput({ target }) {
      const matches = matcher(target.value);
      onfound(items.filter((item) => matches(textOf(item), placeOf?.(item) ?? {})));
    },
  });

/** Whether the user agrees. */
export function confirm(question, consequence, verb) {
  const dialog = h(
    "dialog",
    { "aria-label": question },
    h("h2", question),
    h("p", consequence),
    h(
      "div.actions",
      button("Keep it", () => dialog.close()),
      button(verb, () => dialog.close("yes"), { kind: "danger" }),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/** Copies an element's text. A page served over plain HTTP has no `navigator.clipboard`. */
export function copyButton(element) {
  return button("Copy", () => {
    getSelection().selectAllChildren(element);
    if (!document.execCommand("copy")) return toast("Press Ctrl+C to copy the selected text.");
    getSelection().removeAllRanges();
    toast("Copied.");
  });
}

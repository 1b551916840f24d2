// Every build, live. The search, filters and page are kept in the address.

import { get } from "../api.js";
import { buildTable } from "../builds.js";
import { h, patch } from "../dom.js";
import * as format from "../format.js";
import { poll } from "../live.js";
import { problemView } from "../problems.js";
import { button, empty, heading, loading } from "../widgets.js";

const PAGE_SIZE = 25;
const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"];

export function listPage({ query, signal }) {
  document.title = "Builds · hlo2trt";
  const filters = h("div.filters", { role: "group", "aria-label": "Filters" });
  const results = h("section.card", { "aria-label": "Builds" }, loading("Loading builds…"));
  let newerPages = [];

  const refresh = poll(signal, 2, load, (problem) => {
    if (problem.code !== "unreachable") patch(results, problemView(problem));
  });

  async function load(turn) {
    const page = await get(`v1/builds?${query}&limit=${PAGE_SIZE}`, turn);
    const found = page.builds.length ? buildTable(page.builds, refresh) : nothing(query);
    patch(results, found, (query.has("cursor") || page.next_cursor) && pager(page.next_cursor));
  }

  function turnTo(cursor) {
    if (cursor) query.set("cursor", cursor);
    else query.delete("cursor");
    history.replaceState(null, "", query.size ? `#/builds?${query}` : "#/builds");
    drawFilters();
    refresh();
  }

  function refilter(edit) {
    edit();
    newerPages = [];
    turnTo(null);
  }

  function pager(older) {
    const toOlder = () => {
      if (older === query.get("cursor")) return;
      newerPages.push(query.get("cursor"));
      turnTo(older);
    };
    return h(
      "div.actions.pager",
      button("Newer", () => turnTo(newerPages.pop()), { disabled: !query.has("cursor") }),
      button("Older", toOlder, { disabled: !older }),
    );
  }

  function drawFilters() {
    const toggle = (name, value, label) => {
      const on = query.has(name, value);
      const flip = () => refilter(() => query[on ? "delete" : "append"](name, value));
      return button(label, flip, { kind: "toggle", "aria-pressed": String(on) });
    };
    patch(
      filters,
      STATUSES.map((status) => toggle("status", status, format.capitalised(status))),
      query.getAll("label").map((label) => toggle("label", label, label)),
    );
  }

  let typing;
  const search = h("input", {
    type: "search",
    value: query.get("search"),
    maxlength: 255,
    placeholder: "Search names, ids and labels",
    "aria-label": "Search",
    oninput() {
      const words = search.value.replace(/\s+/g, " ").trim();
      const edit = () => (words ? query.set("search", words) : query.delete("search"));
      clearTimeout(typing);
      typing = setTimeout(() => signal.aborted || refilter(edit), 150);
    },
  });

  drawFilters();
  return h(
    "div.stack",
    heading("Builds", h("a.button.primary", { href: "#/new" }, "New build")),
    h("div.toolbar", search, filters),
    results,
  );
}

const nothing = (query) =>
  query.size
    ? empty("No build matches", h("a", { href: "#/builds" }, "Clear the search and filters"))
    : empty("No builds yet", h("a", { href: "#/new" }, "Upload a module or try an example"));

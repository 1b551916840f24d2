// Every build, live. The search, filters and page are kept in the address.

import { get } from "../api.js";
import { buildTable } from "../build_table.js";
import { h, patch } from "../dom.js";
import * as format from "../format.js";
import { isInUse, isPointedAt, keepStill } from "../list/holding.js";
import { poll } from "../live.js";
import { problemView } from "../problems.js";
import { button, empty, heading, loading } from "../widgets.js";
import {
  addressOf,
  EVERY_BUILD,
  isFiltered,
  queryOf,
  readAddress,
  STATUSES,
  tidy,
} from "../list/address.js";

const PAGE_SIZE = 25;

export function listPage({ query, signal }) {
  document.title = "Builds · hlo2trt";
  const filters = h("div.filters", { role: "group", "aria-label": "Filters" });
  const remarks = h("div.slot", { role: "status" });
  const results = h("section.card.listing", { "aria-label": "Builds" }, loading("Loading builds…"));
  const search = h("input", {
    type: "search",
    maxlength: 255,
    placeholder: "Search names, ids and labels",
    "aria-label": "Search",
    oninput() {
      clearTimeout(typing);
      typing = setTimeout(() => signal.aborted || searchAsTyped(), 150);
    },
    onchange() {
      searchAsTyped();
      isMidSearch = false;
    },
  });

  let view; // What the address asks for.
  let shown; // The page on the screen, with what `waits` to be shown and any `trouble`.
  let mustHold; // Tells if a reply must leave the rows in place. Null until the view has rows.
  let typing, isMidSearch;

  function adopt(query, how, ...more) {
    const { view: understood, notes } = readAddress(query);
    view = understood;
    mustHold = null;
    if (addressOf(view) !== location.hash) history[how](null, "", addressOf(view));
    if (tidy(search.value) !== view.search) search.value = view.search;
    patch(filters, toggles(view, refilter));
    patch(remarks, remarksView([...more, ...notes]));
    results.querySelector("table")?.setAttribute("aria-busy", "true");
  }

  function go(changes, how = "pushState") {
    clearTimeout(typing);
    isMidSearch = false;
    const typed = tidy(search.value);
    adopt(queryOf({ ...view, search: typed, ...changes }), how);
    scrollTo(0, 0);
    refresh();
  }

  const refilter = (changes) => go({ ...changes, cursor: null });

  /** One search is one step for Back, however many letters it took. */
  function searchAsTyped() {
    if (tidy(search.value) === view.search) return;
    go({ cursor: null }, isMidSearch ? "replaceState" : "pushState");
    isMidSearch = true;
  }

  async function load(turn) {
    const page = await get(`v1/builds?${queryOf(view)}&limit=${PAGE_SIZE}&count=true`, turn);
    const kept = mustHold?.(results) && (await keptInPlace(shown, page, turn));
    if (!kept && !page.builds.length && view.cursor) {
      const note = page.total > 0 && "That page has no builds left, so this is the last one.";
      adopt(queryOf({ ...view, cursor: page.previous_cursor }), "replaceState", note);
      return load(turn);
    }
    mustHold = isInUse;
    draw(kept || page);
  }

  function complain(problem) {
    if (mustHold && shown.builds.length) draw({ ...shown, trouble: problem });
    else patch(results, problemView(problem));
  }

  function catchUp() {
    mustHold &&= () => false;
    if (shown.waits.newer) scrollTo(0, 0);
    refresh();
  }

  function afterAction(name) {
    if (name === "Delete") mustHold &&= isPointedAt;
    refresh();
  }

  function labelLink(label) {
    const labels = [...new Set([...view.labels, label])];
    function onclick(event) {
      if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
      event.preventDefault();
      refilter({ labels });
      filters.lastChild.focus();
    }
    return { href: addressOf({ ...view, labels, cursor: null }), onclick };
  }

  function draw(page) {
    shown = page;
    if (!page.builds.length) return patch(results, nothing(view));
    const turn = (label, cursor, exists) =>
      button(label, () => exists && go({ cursor }), { "aria-disabled": String(!exists) });
    patch(
      results,
      buildTable(page.builds, { afterAction, labelLink }),
      h(
        "div.pager",
        h("span.range", range(page)),
        h("span.news", { role: "status" }, news(page, catchUp)),
        h(
          "div.actions",
          turn("Newer", page.previous_cursor, page.offset > 0),
          turn("Older", page.next_cursor, page.next_cursor != null),
        ),
      ),
    );
  }

  adopt(query, "replaceState");
  const refresh = poll(signal, 2, load, complain);
  const page = h(
    "div.stack",
    heading("Builds", h("a.button.primary", { href: "#/new" }, "New build")),
    h("div.toolbar", search, filters),
    remarks,
    results,
  );
  return keepStill(page, signal);
}

/** The rows that are shown, brought up to date. Nothing if `fresh` has those very rows, or all went. */
async function keptInPlace(shown, fresh, turn) {
  const idsOf = ({ builds }) => builds.map(({ id }) => id);
  const [ids, freshIds] = [idsOf(shown), idsOf(fresh)];
  if (ids.join() === freshIds.join()) return null;
  const left = ids.filter((id) => !freshIds.includes(id)).map((id) => ["id", id]);
  const others = left.length ? await get(`v1/builds?${new URLSearchParams(left)}`, turn) : fresh;
  const now = new Map([...fresh.builds, ...others.builds].map((build) => [build.id, build]));
  const builds = shown.builds.map((build) => now.get(build.id) ?? { ...build, deleted: true });
  if (builds.every((build) => build.deleted)) return null;
  const isNewer = ({ id, created_at: at }) =>
    !ids.includes(id) && Date.parse(at) > Date.parse(builds.at(-1).created_at);
  return { ...shown, builds, waits: { newer: fresh.builds.filter(isNewer).length }, trouble: null };
}

function range({ offset, builds, total }) {
  const ends = new Set([offset + 1, offset + builds.length].map(format.number));
  return `${[...ends].join("–")} of ${format.number(total)}`;
}

function news({ waits, trouble }, catchUp) {
  if (trouble)
    return h("span.trouble", { title: trouble.detail }, `Not up to date. ${trouble.detail}`);
  if (!waits) return null;
  const many = `${waits.newer}${waits.newer === PAGE_SIZE ? " or more" : ""} newer builds wait`;
  const said = ["The list has changed", "1 newer build waits"][waits.newer] ?? many;
  return button(`${said} · Show`, catchUp, { kind: "toggle" });
}

function toggles({ statuses, labels, evicted }, refilter) {
  const toggle = (label, isOn, changes) =>
    button(label, () => refilter(changes), {
      kind: "toggle",
      "data-key": label,
      "aria-pressed": String(isOn),
    });
  const flipped = (list, item) =>
    list.includes(item) ? list.filter((each) => each !== item) : [...list, item];
  return [
    STATUSES.map((each) =>
      toggle(format.capitalised(each), statuses.includes(each), {
        statuses: flipped(statuses, each),
      }),
    ),
    toggle(evicted === false ? "Not evicted" : "Evicted only", evicted !== null, {
      evicted: evicted === null || null,
    }),
    labels.map((each) => toggle(each, true, { labels: flipped(labels, each) })),
  ];
}

function remarksView(notes) {
  const said = notes.filter(Boolean).map((note) => h("p.name", note));
  return said.length > 0 && h("div.remarks", said);
}

const nothing = (view) =>
  isFiltered(view)
    ? empty(
        "No build matches",
        h("a", { href: addressOf(EVERY_BUILD) }, "Clear the search and filters"),
      )
    : empty("No builds yet", h("a", { href: "#/new" }, "Upload a module or try an example"));

// Two builds side by side. The choices are kept in the address.

import { buildUrl, get, problemOf } from "../api.js";
import { buildHref } from "../builds.js";
import { h, patch, show } from "../dom.js";
import * as format from "../format.js";
import { poll } from "../live.js";
import { problemView } from "../problems.js";
import { button, card, empty, heading, loading } from "../widgets.js";

const POLL_SECONDS = 3;
const FORMS = {
  text: (text) => text,
  digest: (digest) => h("code", { title: digest }, digest.slice(0, 12)),
  count: format.number,
  bytes: format.bytes,
  flops: format.flops,
  seconds: format.brief,
  error: (error) => Number(error).toExponential(2),
  cosine: (cosine) => Number(cosine).toFixed(6),
  share: (share) => `${(Number(share) * 100).toFixed(2)}%`,
};

export function diffPage({ query, signal }) {
  document.title = "Compare · hlo2trt";
  const [a, b, gpu] = ["a", "b", "gpu"].map((name) =>
    h("select", { onchange: ({ target }) => choose({ [name]: target.value }) }),
  );
  const only = h("input", {
    type: "checkbox",
    checked: query.has("only"),
    onchange() {
      remember({ only: only.checked && "differences" });
      if (found) show(result, diffView(found, only.checked));
    },
  });
  const result = h("div.stack", comparing());
  const seen = new Map();
  let compared, found;

  function remember(changes) {
    for (const [name, value] of Object.entries(changes)) {
      if (value) query.set(name, value);
      else query.delete(name);
    }
    history.replaceState(null, "", `#/diff?${query}`);
  }

  function choose(changes) {
    remember(changes);
    [compared, found] = [null, null];
    show(result, comparing());
    refresh();
  }

  function swap() {
    choose({ a: query.get("b"), b: query.get("a") });
    [a.value, b.value] = [b.value, a.value];
  }

  async function offer(turn) {
    const [{ builds }, gpus] = await Promise.all([
      get("v1/builds?limit=200", turn),
      get("v1/gpus", turn),
    ]);
    const named = new Map([["", "Choose a build"], ...builds.map((x) => [x.id, titleOf(x)])]);
    for (const id of [query.get("a"), query.get("b")]) if (id && !named.has(id)) named.set(id, id);
    for (const { id, name } of builds) seen.set(id, name);
    fill(a, named, query.get("a"));
    fill(b, named, query.get("b"));
    const titles = gpus.map((each) => [each.name, each.title]);
    fill(gpu, [["", "The first that runs both"], ...titles], query.get("gpu"));
  }

  /** Compares again only if a choice has changed, or a build has ended or lost its files. */
  async function load(turn) {
    if (!gpu.length) await offer(turn);
    const ids = [query.get("a"), query.get("b")];
    const builds = await Promise.all(ids.map((id) => id && find(id, turn)));
    const gone = ids.flatMap((id, k) => (id && !builds[k] ? [{ id, letter: "AB"[k] }] : []));
    const now = JSON.stringify([ids, query.get("gpu"), builds.map((x) => [x?.status, x?.evicted])]);
    if (now === compared) return;
    found = null;
    if (gone.length) {
      patch(result, gone.map(goneView));
    } else if (ids.every(Boolean)) {
      const asked = new URLSearchParams(query.get("gpu") ? { gpu: query.get("gpu") } : {});
      found = await get(buildUrl(ids[0], `/diff/${encodeURIComponent(ids[1])}?${asked}`), turn);
      patch(result, diffView(found, only.checked));
    } else {
      const advice = h("p", "Their options, size, kernels and accuracy appear side by side.");
      show(result, h("div.card", empty("Choose two builds", advice)));
    }
    compared = now;
    builds.filter(Boolean).forEach((build) => retitle(build.id, titleOf(build)));
    gone.forEach(({ id }) => seen.has(id) && retitle(id, `${seen.get(id)} · deleted`));
  }

  /** Null if there is no such build. */
  async function find(id, turn) {
    try {
      const build = await get(buildUrl(id), turn);
      seen.set(id, build.name);
      return build;
    } catch (error) {
      if (problemOf(error).code === "not_found") return null;
      throw error;
    }
  }

  function retitle(id, title) {
    for (const option of [...a.options, ...b.options]) if (option.value === id) option.text = title;
  }

  function goneView({ id, letter }) {
    const [title, why] = seen.has(id)
      ? [`Build ${letter} was deleted`, `${seen.get(id)} is gone.`]
      : [`There is no build ${id}`, "It may have been deleted, or have expired."];
    const advice = h("p.name", `${why} Choose another as ${letter}.`);
    return h("div.card", { role: "alert" }, empty(title, advice));
  }

  /** A comparison that is still true stays, as the header says that the service is away. */
  function fail(problem) {
    if (found) return;
    compared = null;
    patch(
      result,
      h(
        "div",
        problemView(problem),
        button("Try again", () => refresh()),
      ),
    );
  }

  const refresh = poll(signal, POLL_SECONDS, load, fail);
  const field = (label, select) => {
    select.ariaLabel = label;
    return h("label.field", label, select);
  };

  return h(
    "div.stack",
    heading("Compare", h("label.check", only, "Only differences")),
    h(
      "div.card.choices",
      field("Build A", a),
      button("Swap", swap),
      field("Build B", b),
      field("GPU of the estimate", gpu),
    ),
    result,
  );
}

const comparing = () => h("div.card", loading("Comparing…"));

function titleOf(build) {
  const how = build.options.quantize ?? build.options.precision;
  const state = build.evicted ? "evicted" : build.status !== "succeeded" && build.status;
  const parts = [build.name, how, state, format.ago(build.created_at), build.id.slice(0, 8)];
  return parts.filter(Boolean).join(" · ");
}

function fill(select, titles, chosen) {
  show(
    select,
    [...titles].map(([value, title]) => h("option", { value }, title)),
  );
  select.value = chosen ?? "";
}

function diffView({ a, b, rows, notes }, onlyDifferences) {
  const differing = rows.filter((row) => row.differs).length;
  const unknown = rows.filter((row) => row.differs === null).length;
  const verdict = [
    differing ? format.count(differing, "row differs", "rows differ") : "No row differs",
    unknown && `${format.number(unknown)} cannot be compared`,
  ];
  const shown = rows.filter((row) => !onlyDifferences || row.differs !== false);
  const sections = Map.groupBy(
    shown,
    ({ section, entry }) => format.capitalised(section) + (entry ? ` of ${entry}` : ""),
  );
  const side = (letter, { name, build }) =>
    h("th", { scope: "col" }, `${letter} `, h("a.name", { href: buildHref(build) }, name));
  const titles = h("tr", h("td"), side("A", a), side("B", b), h("th", { scope: "col" }, "B / A"));
  const section = ([title, own]) =>
    h("tbody", h("tr", h("th.name", { scope: "rowgroup", colspan: 4 }, title)), own.map(rowView));
  return card(
    "Comparison",
    h("p", `${verdict.filter(Boolean).join("; ")}.`),
    h(
      "div",
      notes.map((note) => h("p.note.name", note)),
    ),
    shown.length > 0 && h("table.diff", h("thead", titles), [...sections].map(section)),
  );
}

function rowView({ name, output, unit, a, b, differs, ratio }) {
  const places = ratio < 100 ? 2 : 0;
  const fixed = { minimumFractionDigits: places, maximumFractionDigits: places };
  const digits = ratio < 0.1 ? { maximumSignificantDigits: 2 } : fixed;
  let cells = [a, b].map((cell) => cellView(cell, unit));
  // Two sizes that differ by a few bytes would look the same.
  if (differs && unit === "bytes" && cells[0] === cells[1])
    cells = [a, b].map(({ value }) => `${format.number(value)} B`);
  return h(
    "tr",
    { class: differs ? "differs" : null },
    h("th", { scope: "row" }, output && `${output}: `, name),
    h("td", cells[0]),
    h("td", cells[1], differs && h("span.unseen", " (differs)")),
    h("td", differs && ratio != null && `${ratio.toLocaleString("en", digits)}×`),
  );
}

function cellView({ value, missing }, unit) {
  if (value == null) return h("em.dim", missing ?? "none");
  return unit !== "text" && value === "Infinity" ? "infinite" : FORMS[unit](value);
}

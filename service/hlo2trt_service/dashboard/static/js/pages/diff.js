// Two builds side by side. The choices are kept in the address.

import { buildUrl, get, problemOf } from "../api.js";
import { buildHref } from "../builds.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { problemView } from "../problems.js";
import { button, card, empty, heading, loading } from "../widgets.js";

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
  const result = h("div.stack");
  let found;
  let turn = 0;

  function remember(changes) {
    for (const [name, value] of Object.entries(changes)) {
      if (value) query.set(name, value);
      else query.delete(name);
    }
    history.replaceState(null, "", `#/diff?${query}`);
  }

  function choose(changes) {
    remember(changes);
    load();
  }

  function swap() {
    choose({ a: query.get("b"), b: query.get("a") });
    [a.value, b.value] = [b.value, a.value];
  }

  async function offer() {
    const [{ builds }, gpus] = await Promise.all([
      get("v1/builds?limit=200", signal),
      get("v1/gpus", signal),
    ]);
    const named = new Map([["", "Choose a build"], ...builds.map((x) => [x.id, titleOf(x)])]);
    for (const id of [query.get("a"), query.get("b")]) if (id && !named.has(id)) named.set(id, id);
    fill(a, named, query.get("a"));
    fill(b, named, query.get("b"));
    const titles = gpus.map((each) => [each.name, each.title]);
    fill(gpu, [["", "The first that runs both"], ...titles], query.get("gpu"));
  }

  async function load() {
    const mine = ++turn;
    found = null;
    if (!query.get("a") || !query.get("b")) {
      const advice = h("p", "Their options, size, kernels and accuracy appear side by side.");
      return show(result, h("div.card", empty("Choose two builds", advice)));
    }
    show(result, h("div.card", loading("Comparing…")));
    const asked = new URLSearchParams(query.get("gpu") ? { gpu: query.get("gpu") } : {});
    const url = buildUrl(query.get("a"), `/diff/${encodeURIComponent(query.get("b"))}?${asked}`);
    try {
      const reply = await get(url, signal);
      if (mine === turn) show(result, diffView((found = reply), only.checked));
    } catch (error) {
      const problem = problemOf(error);
      if (mine === turn) fail(problem);
    }
  }

  const fail = (problem) => show(result, h("div", problemView(problem), button("Try again", start)));
  const start = () => offer().then(load, (error) => fail(problemOf(error)));
  const field = (label, select) => {
    select.ariaLabel = label;
    return h("label.field", label, select);
  };

  start();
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

function titleOf(build) {
  const how = build.options.quantize ?? build.options.precision;
  const state = build.status !== "succeeded" && build.status;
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
  const digits = { minimumFractionDigits: places, maximumFractionDigits: places };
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

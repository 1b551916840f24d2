// Health at a glance: the verdict, the last hour, the workers and the latest builds.

import { get } from "../api.js";
import { buildTable } from "../build_table.js";
import { buildHref } from "../builds.js";
import { area, bars } from "../charts.js";
import { h, patch } from "../dom.js";
import * as format from "../format.js";
import { followHealth, health } from "../health.js";
import { poll } from "../live.js";
import { badge, card, empty, loading, meter } from "../widgets.js";

const VERDICTS = {
  healthy: ["Healthy", "good"],
  degraded: ["Degraded", "warn"],
  unknown: ["Unknown", "warn"],
  offline: ["Unreachable", "bad"],
};

export function statusPage({ signal }) {
  document.title = "Status · hlo2trt";
  const page = h("div.stack");
  let latest, whyNoLatest;

  function draw() {
    const now = health();
    if (!now.state) return patch(page, loading("Asking the service how it is…"));
    const { status } = now;
    patch(
      page,
      verdict(now),
      status?.stale === false && [
        h("div.figures", figures(status)),
        h("div.columns", card("Workers", workers(status)), card("Targets", targets(status))),
        card("Latest builds", whyNoLatest && h("p.dim", whyNoLatest), latestBuilds(latest)),
      ],
    );
  }

  async function loadLatest(turn) {
    [latest, whyNoLatest] = [await get("v1/builds?limit=6", turn), null];
    draw();
  }

  followHealth(signal, draw);
  poll(signal, 2, loadLatest, ({ code, detail }) => {
    whyNoLatest = code === "unreachable" ? null : `These cannot be brought up to date. ${detail}`;
    draw();
  });
  return page;
}

function verdict({ state, reasons, status, oldSince }) {
  const [headline, tone] = VERDICTS[state];
  return h(
    "section.verdict",
    { class: tone },
    h(
      "div",
      h("h1", headline),
      h("p.dim", status && summary(status, oldSince)),
      reasons.length > 0 &&
        h(
          "ul",
          reasons.map((reason) => h("li", reason)),
        ),
    ),
    h("a.button.primary", { href: "#/new" }, "New build"),
  );
}

function summary({ version, farm, nodes, lost_nodes: lost, stale }, oldSince) {
  if (stale) return `hlo2trt ${version}`;
  const slots = format.sum(nodes.map((node) => node.workers));
  const busy = format.sum(nodes.map((node) => node.running.length));
  const parts = [
    `hlo2trt ${version}`,
    farm ? `a farm of ${format.count(nodes.length, "node")}` : "one machine",
    lost.length > 0 && `${lost.length} lost`,
    `${busy} of ${format.count(slots, "worker")} busy`,
    oldSince && `as of ${format.age(oldSince)} ago`,
  ];
  return parts.filter(Boolean).join(" · ");
}

function figures(status) {
  const { history } = status;
  const total = (field) => format.sum(history.map((minute) => minute[field]));
  const known = (value, write) => (value == null ? null : write(value));
  const hitRate = (minute) => (minute.succeeded ? minute.cached / minute.succeeded : null);
  const diskUsed = 1 - status.disk_free_bytes / status.disk_total_bytes;
  const damaged = status.damaged_files
    ? `; ${format.count(status.damaged_files, "damaged file")} dropped`
    : "";
  return [
    figure(
      "Queue",
      format.number(status.queued),
      `waiting, of ${format.number(status.max_queued)} at most`,
      area(
        history,
        (m) => m.queued,
        (m) => known(m.queued, (n) => `${n} waiting`),
      ),
    ),
    figure(
      "Throughput",
      format.number(total("succeeded") + total("failed")),
      `this hour, ${format.number(total("failed"))} failed`,
      bars(
        history,
        { accent: (m) => m.succeeded, bad: (m) => m.failed },
        (m) => `${m.succeeded} succeeded, ${m.failed} failed`,
      ),
    ),
    figure(
      "Build time",
      known(status.median_build_seconds, format.duration),
      known(status.p95_build_seconds, (s) => `median; p95 ${format.duration(s)}`),
      bars(history, { accent: (m) => m.mean_build_seconds }, (m) =>
        known(m.mean_build_seconds, (s) => `${format.duration(s)} on average`),
      ),
    ),
    figure(
      "Cache hits",
      known(status.cache_hit_rate, format.percent),
      known(
        status.cache_hit_rate,
        () => `${total("cached")} of ${total("succeeded")} that succeeded`,
      ),
      bars(history, { accent: hitRate }, (m) => known(hitRate(m), format.percent), 1),
    ),
    figure(
      "Storage",
      format.bytes(status.stored_bytes),
      `of ${format.bytes(status.max_storage_bytes)}${damaged}`,
      area(
        history,
        (m) => m.stored_bytes,
        (m) => known(m.stored_bytes, format.bytes),
      ),
    ),
    figure(
      "Disk",
      format.percent(diskUsed),
      `used, ${format.bytes(status.disk_free_bytes)} free`,
      h(
        "div.chart.level",
        meter(diskUsed, `${format.percent(diskUsed)} used`),
        h("div.axis", h("span", "0"), h("span", format.bytes(status.disk_total_bytes))),
      ),
    ),
  ];
}

const figure = (title, value, note, chart) =>
  card(title, h("p.value", value ?? "–"), h("p.note", note ?? "no builds this hour"), chart);

function workers({ nodes, lost_nodes: lost }) {
  const advice = h("p", "Start one with ", h("code", "hlo2trt worker"), ".");
  return [
    lost.map(lostNode),
    nodes.length ? nodes.map(presentNode) : empty("No worker is running", advice),
  ];
}

function presentNode(node) {
  const idle = node.workers - node.running.length;
  const offers = node.targets.map((target) => target.gpu ?? format.target(target).name);
  return h(
    "div.node",
    { "data-key": node.id },
    h("header", h("code", node.id), h("span.dim", offers.join(", ")), badge(node.state)),
    node.problem && h("p.dim", node.problem),
    node.gpu && h("p.dim", `Checks engines on ${gpu(node.gpu)}`),
    node.gpu_problem && h("p.dim", node.gpu_problem),
    h("ul.slots", node.running.map(activity), idle > 0 && h("li.idle", `${idle} idle`)),
  );
}

function lostNode({ id, last_heard_at: heard, was_running: work }) {
  const when = h("time", { datetime: heard, title: format.moment(heard) }, format.age(heard));
  const dropped = (each) =>
    h(
      "li",
      { "data-key": each.started_at },
      subject(each),
      h("span.dim", each.stage ?? "starting"),
    );
  return h(
    "div.node",
    { "data-key": id },
    h("header", h("code", id), h("span.badge.bad", "Lost")),
    h("p.dim", "Last heard ", when, work.length ? " ago. It was building:" : " ago. It was idle."),
    work.length > 0 && h("ul.slots", work.map(dropped)),
  );
}

const gpu = ({ name, compute_capability: capability, memory_bytes: memory }) =>
  `${name} (SM ${capability}, ${format.bytes(memory)})`;

const subject = ({ build, name }) =>
  build ? h("a.name", { href: buildHref(build) }, name) : h("span.name", `Dry run of ${name}`);

function activity(work) {
  // While the service is away, nobody knows that the build has gone on.
  const seconds = format.secondsBetween(work.started_at, health().oldSince);
  return h(
    "li",
    { "data-key": work.started_at },
    h("span.spinner"),
    subject(work),
    h("span.dim", `${work.stage ?? "starting"} · ${format.duration(seconds)}`),
  );
}

function targets(status) {
  if (!status.targets.length) return empty("Nothing is on offer");
  return status.targets.map((target) => {
    const { name, hardware } = format.target(target);
    return h(
      "div.target",
      h("strong", name),
      h("span.dim", hardware),
      h("code.chip", target.backend),
    );
  });
}

function latestBuilds(page) {
  if (!page) return loading("Loading the builds…");
  const { builds, next_cursor: more } = page;
  if (!builds.length) {
    const start = h("a", { href: "#/new" }, "Upload a module or try an example");
    return empty("No builds yet", start);
  }
  return [buildTable(builds), more && h("a.more", { href: "#/builds" }, "All builds")];
}

// Builds as the rows of a table.

import { actionButtons, buildAgainLink } from "./actions.js";
import { buildHref, elapsed, endOf, hasFailed, labelChips, outcome, ranOn } from "./builds.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, since } from "./widgets.js";

/** With `afterAction`, each row has buttons. */
export function buildTable(builds, { afterAction, labelLink } = {}) {
  const titles = ["Module", "Status", "Result", "Time", "Submitted"];
  const actions = afterAction && h("th.do", h("span.unseen", "Actions"));
  return h(
    "table.builds",
    h(
      "thead",
      h(
        "tr",
        titles.map((title) => h("th", { scope: "col" }, title)),
        actions,
      ),
    ),
    h(
      "tbody",
      builds.map((build) => row(build, afterAction, labelLink)),
    ),
  );
}

function row(build, afterAction, labelLink) {
  const name = h("a.name", { href: buildHref(build.id) }, build.name);
  return h(
    "tr",
    { "data-key": build.id, class: build.deleted && "deleted" },
    h("td.module", name, labelChips(build, labelLink)),
    h("td.state", badge(build.deleted ? "deleted" : build.evicted ? "evicted" : build.status)),
    h("td.result", h("div", !build.deleted && result(build))),
    h("td.time", build.cached ? "cached" : elapsed(build)),
    h("td.when", since(build.created_at)),
    afterAction && h("td.do", actionButtons(build, afterAction, "quiet")),
  );
}

function result(build) {
  const line = (text, title = text) => h("span.line", { title }, text);
  const verified = verifiedBadge(build);
  if (build.evicted) {
    const why = "Its uploads and results were removed to keep the store within its limit.";
    return [line(`Had ${endOf(build)}`, why), buildAgainLink(build), verified];
  }
  if (verified && verified.matches(".bad")) return verified;
  if (build.status === "queued") return line("Waiting for a worker");
  if (build.status === "cancelled") return line(build.started_at ? "Stopped" : "Never started");
  const strip = build.segments.slice(0, 7).map((backend) => h("i", { class: backend }));
  return [strip.length > 0 && h("span.strip", strip), line(outcome(build)), verified];
}

/** A failure outweighs any pass, and a pass on the simulator proves nothing of the engines. */
function verifiedBadge({ reports = [], failed_elsewhere: elsewhere }) {
  const onGpu = reports.filter((report) => report.gpu != null);
  const failed = onGpu.find(hasFailed) ?? reports.find(hasFailed);
  if (failed) return h("span.badge.bad", `Failed on ${ranOn(failed)}`);
  if (elsewhere) {
    const title = `Build ${elsewhere.build} has the same bundle, and failed on ${ranOn(elsewhere)}.`;
    return h("span.badge.bad", { title }, "Same bundle failed");
  }
  const hasPassed = onGpu.some((report) => report.verdict === "passed");
  return hasPassed && h("span.badge.good", "Verified on a GPU");
}

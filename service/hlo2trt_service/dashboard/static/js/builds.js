// What every page shows of a build.

import { actionButtons, buildAgainLink, buildHref, isFinished } from "./actions.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, since } from "./widgets.js";

export { actionButtons, buildHref, isFinished };

export const isOneEngine = (build) => build.segments.join() === "tensorrt" && !build.entries;

export const hasFailed = (report) => report.verdict === "failed";
export const ranOn = (report) => (report.gpu == null ? "the simulator" : "a GPU");

/** A failure outweighs any pass, and a pass on the simulator proves nothing of the engines. */
function verifiedBadge({ reports = [], failed_elsewhere: elsewhere }) {
  const onGpu = reports.filter((report) => report.gpu != null);
  const failed = onGpu.find(hasFailed) ?? reports.find(hasFailed);
  if (failed) return h("span.badge.bad", `Failed on ${ranOn(failed)}`);
  if (elsewhere) {
    const title = `Build ${elsewhere.build} has the same bundle, and failed on ${ranOn(elsewhere)}.`;
    return h("span.badge.bad", { title }, `Same bundle failed on ${ranOn(elsewhere)}`);
  }
  const hasPassed = onGpu.some((report) => report.verdict === "passed");
  return hasPassed && h("span.badge.good", "Verified on a GPU");
}

const labelAlone = (label) => ({ href: `#/builds?${new URLSearchParams({ label })}` });

/** `linkTo` gives the attributes of a label's link. */
export const labelChips = (build, linkTo = labelAlone) =>
  Object.entries(build.labels)
    .map((pair) => pair.join("="))
    .map((label) => h("a.chip", linkTo(label), label));

/** How far a stage has got, if it counts its steps. */
export const steps = ({ done, total }) =>
  total ? `${format.number(done)} of ${format.number(total)}` : null;

export function outcome(build) {
  if (build.status === "running") {
    const stage = build.stages.at(-1) ?? { name: "read" };
    return [`Stage: ${stage.name}`, steps(stage)].filter(Boolean).join(", ");
  }
  if (build.status !== "succeeded") return build.error?.title ?? "";
  if (isOneEngine(build)) return "One engine";
  const engines = build.segments.filter((backend) => backend === "tensorrt").length;
  const rest = build.segments.length - engines;
  const entries = build.entries?.length > 1 ? `${build.entries.length} entries in ` : "";
  const parts = [engines && format.count(engines, "engine"), rest && `${rest} in XLA`];
  return entries + parts.filter(Boolean).join(" + ");
}

export const elapsed = (build) =>
  build.started_at && format.duration(format.secondsBetween(build.started_at, build.finished_at));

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
  if (build.evicted) {
    const was = `${format.capitalised(build.status)}; files removed`;
    const why = "Its uploads and results were removed to keep the store within its limit.";
    return [line(was, why), buildAgainLink(build), verifiedBadge(build)];
  }
  const strip = build.segments.slice(0, 7).map((backend) => h("i", { class: backend }));
  return [strip.length > 0 && h("span.strip", strip), line(outcome(build)), verifiedBadge(build)];
}

// What every page shows of a build.

import { h } from "./dom.js";
import * as format from "./format.js";

export const buildHref = (id) => `#/builds/${encodeURIComponent(id)}`;
export const editHref = (build) => `#/new?from=${encodeURIComponent(build.id)}`;
export const isFinished = (build) => !["queued", "running"].includes(build.status);
export const isOneEngine = (build) => build.segments.join() === "tensorrt" && !build.entries;

/** What follows “it had”. */
export const endOf = ({ status }) => (status === "cancelled" ? "been cancelled" : status);

export const hasFailed = (report) => report.verdict === "failed";
export const ranOn = (report) => (report.gpu == null ? "the simulator" : "a GPU");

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

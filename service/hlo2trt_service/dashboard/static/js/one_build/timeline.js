// A build's stages on one time axis. A stage that recurs, once for each engine, keeps one row.

import { isFinished, steps } from "../builds.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { empty, meter } from "../widgets.js";

/** A request that the cache answers as it arrives takes less. */
const LEAST_WAIT_SECONDS = 1;

export function timeline(build) {
  const { interruptions = [] } = build;
  const offset = (at) => format.secondsBetween(build.created_at, at);
  const total = Math.max(offset(build.finished_at), 1e-3);
  if (build.cached && !build.stages.length && total < LEAST_WAIT_SECONDS) {
    return empty("Answered from the cache", h("p", "An earlier build had already done this work."));
  }
  const between = (name, start, end) => ({
    name,
    start: offset(start),
    seconds: format.secondsBetween(start, end),
  });
  const queuedAt = [build.created_at, ...interruptions.map((each) => each.requeued_at)];
  const spans = [
    ...interruptions.flatMap(({ started_at: start, requeued_at: end }, k) => [
      between("queue", queuedAt[k], start),
      between("interrupted", start, end),
    ]),
    between("queue", queuedAt.at(-1), build.started_at ?? build.finished_at),
    ...build.stages.map(({ name, started_at: at, seconds }) => ({
      ...between(name, at, build.finished_at),
      ...(seconds != null && { seconds }),
    })),
  ];
  const lastTone = isFinished(build) ? build.status : "running";
  const bar = (span) =>
    h("i", {
      class: span === spans.at(-1) ? lastTone : null,
      style: { left: `${(span.start / total) * 100}%`, width: `${(span.seconds / total) * 100}%` },
    });
  const rows = [...Map.groupBy(spans, (span) => span.name)].map(([name, parts]) =>
    h(
      "li",
      { "data-key": name },
      h("span", format.capitalised(name), parts.length > 1 && h("span.dim", ` ×${parts.length}`)),
      h("span.track", parts.map(bar)),
      h("span.dim", format.duration(format.sum(parts.map((span) => span.seconds)))),
    ),
  );
  return [
    h("ol.timeline", rows),
    build.status === "running" && progress(build.stages.at(-1)),
    [...Map.groupBy(interruptions, (each) => each.reason)].map(interruptionNote),
    build.cached && h("p.note", "The rest came from the cache."),
  ];
}

function interruptionNote([reason, { length }]) {
  const how = length > 1 ? `${length} times ` : "";
  return h("p.note.name", `It was interrupted and queued again ${how}because ${reason}.`);
}

function progress(stage) {
  if (!stage?.total) return null;
  const told = `${format.capitalised(stage.name)}: ${steps(stage)}`;
  return h("div.steps", h("span.whole", told), meter(stage.done / stage.total, told));
}

// A build's stages on one time axis. A stage that recurs, once for each engine, keeps one row.

import { isFinished, steps } from "../builds.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { empty, meter } from "../widgets.js";

export function timeline(build) {
  if (build.cached && !build.stages.length) {
    return empty("Answered from the cache", h("p", "An earlier build had already done this work."));
  }
  const offset = (at) => format.secondsBetween(build.created_at, at);
  const total = Math.max(offset(build.finished_at), 1e-3);
  const spans = [
    { name: "queue", start: 0, seconds: offset(build.started_at ?? build.finished_at) },
    ...build.stages.map(({ name, started_at: at, seconds }) => ({
      name,
      start: offset(at),
      seconds: seconds ?? Math.max(total - offset(at), 0),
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
    build.cached && h("p.note", "The rest came from the cache."),
  ];
}

function progress(stage) {
  if (!stage?.total) return null;
  const told = `${format.capitalised(stage.name)}: ${steps(stage)}`;
  return h("div.steps", h("span.whole", told), meter(stage.done / stage.total, told));
}

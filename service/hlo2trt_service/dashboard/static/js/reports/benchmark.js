// A benchmark: load time, memory, each profile's latency, and its kernels beside their estimates.

import { h, show } from "../dom.js";
import * as format from "../format.js";
import { sourceView } from "../one_build/kernels.js";
import { batches } from "../plan/inspector.js";
import { facts, filterInput, folded, table } from "../widgets.js";

const LATENCIES = ["min", "p50", "p90", "p99", "max", "mean"];
const TITLES = ["Profile", ...LATENCIES, "Estimate", "Calls a second", "First call", "Calls"];
const KERNELS_AT_ONCE = 20;

const time = (seconds) => h("span.whole", seconds == null ? "–" : format.brief(seconds));

export function benchmarkView(report) {
  const { gpu_memory_bytes: onGpu, host_memory_bytes: onHost, profiles } = report;
  const memory = [
    onGpu != null && `${format.bytes(onGpu)} on the GPU`,
    onHost != null && `${format.bytes(onHost)} on the host`,
  ];
  const listed = profiles.filter((profile) => profile.kernels.length);
  return [
    facts({
      Load: format.brief(report.load_seconds),
      Memory: memory.filter(Boolean).join(" · "),
      Estimates: report.estimated_on && ["for ", h("span.name", report.estimated_on)],
    }),
    h("div.scroll.unrolled", { tabindex: 0 }, table(TITLES, profiles.map(profileRow))),
    listed.length > 0 && h("div", batches(listed, 12, kernelsRow)),
  ];
}

const profileName = ({ entry, profile }) => `${entry ? `${entry}, ` : ""}profile ${profile}`;

function profileRow(timing) {
  const sizes = Object.entries(timing.sizes).map((pair) => pair.join("="));
  return [
    [h("span.name", profileName(timing)), h("p.note.name", sizes.join(", "))],
    ...LATENCIES.map((name) => time(timing.latency[name])),
    time(timing.estimated_seconds),
    format.number(Number(Number(timing.calls_per_second).toPrecision(4))),
    time(timing.first_call_seconds),
    format.number(timing.calls),
  ];
}

function kernelsRow(timing) {
  const title = `${format.count(timing.kernels.length, "kernel")} of ${profileName(timing)}`;
  return folded(title, () => kernelsView(timing.kernels));
}

/** The slowest come first, and only they are drawn until more are asked for. */
function kernelsView(kernels) {
  const slower = (key, a, b) => Number(b[key] ?? -1) - Number(a[key] ?? -1);
  const sorted = kernels.toSorted(
    (a, b) => slower("seconds", a, b) || slower("estimated_seconds", a, b),
  );
  const times = kernels.flatMap((kernel) => [kernel.seconds, kernel.estimated_seconds]);
  const longest = times.reduce((most, seconds) => Math.max(most, Number(seconds)), 0) || 1;
  const bar = (kind, seconds) =>
    h("span.stacked", seconds != null && h("span", { class: kind, style: width(seconds) }));
  const width = (seconds) => ({ width: `${(Number(seconds) / longest) * 100}%` });
  const row = (kernel) =>
    h(
      "div.kernel-time",
      h(
        "div",
        h("code.name", kernel.name),
        h(
          "p.note",
          `segment ${kernel.segment}`,
          kernel.source && [" · ", sourceView(kernel.source)],
        ),
      ),
      h("div.bars", bar("measured", kernel.seconds), bar("estimated", kernel.estimated_seconds)),
      h("span", h("span.unseen", "Measured: "), time(kernel.seconds)),
      h("span.dim", h("span.unseen", "Estimated: "), time(kernel.estimated_seconds)),
    );

  const list = h("div", batches(sorted, KERNELS_AT_ONCE, row));
  const filter = filterInput(sorted, {
    label: "Filter kernels",
    placeholder: "Filter by name or source line",
    textOf: (kernel) => kernel.name,
    placeOf: (kernel) => kernel.source,
    onfound: (found) =>
      show(
        list,
        found.length ? batches(found, KERNELS_AT_ONCE, row) : h("p.note", "None matches."),
      ),
  });
  const head = h(
    "div.kernel-time.legend",
    h("div", kernels.length > KERNELS_AT_ONCE && filter),
    h("div.bars"),
    h("span.measured", "Measured"),
    h("span.estimated", "Estimate"),
  );
  return [head, list];
}

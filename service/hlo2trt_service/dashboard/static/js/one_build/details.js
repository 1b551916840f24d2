// What a build was made from, for what, and where.

import { elapsed } from "../builds.js";
import { literal } from "../commands.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { facts } from "../widgets.js";

const MOST_UNFOLDED = 3;

export function details(build) {
  const target = build.target && format.target(build.target);
  const options = Object.entries(build.options).map(([name, value]) =>
    h("code.option", `${name}: ${literal(value)}`),
  );
  const namesOf = (...digests) => digests.flat().flatMap((x) => (x ? [build.file_names?.[x]] : []));
  const named = (given = []) => given.map(({ name }) => name);
  return facts({
    Build: h("code", build.id),
    Modules: build.more_modules && files(named([build, ...build.more_modules])),
    Entries: build.entries?.join(", "),
    Weights: files(namesOf(build.weights, build.more_weights)),
    Samples: files(namesOf(build.samples)),
    Inputs: files(named(build.calibration), "calibration file"),
    Scales: build.scales && [files(namesOf(build.scales)), "saved by an earlier build"],
    Target: target && [target.name, " ", h("span.dim", target.hardware)],
    Worker: build.worker && h("code", build.worker),
    Attempts: build.attempts > 1 && build.attempts,
    Time: elapsed(build),
    Memory: build.peak_memory_bytes && `${format.bytes(build.peak_memory_bytes)} at its peak`,
    Options: options.length > 0 && options,
  });
}

/** A name is missing if the service was not told it. `kind` says what they are, if need be. */
function files(names, kind) {
  if (!names.length) return null;
  const counted = format.count(names.length, kind ?? "file");
  if (!names.some(Boolean)) return h("div", counted);
  const list = h(
    "ul.file-names",
    names.map((name) => h("li.name", name || h("span.dim", "a file with no name"))),
  );
  return names.length > MOST_UNFOLDED
    ? h("details", h("summary", counted), list)
    : [kind && h("div", counted), list];
}

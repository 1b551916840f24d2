// A build's checks: the verdict on each sample, and the figures of each output.

import { h } from "../dom.js";
import * as format from "../format.js";
import { reasonView } from "../problems.js";
import { badge, card, empty, table } from "../widgets.js";

const CHECKED = {
  network: "Network checked: TensorRT's network definition was simulated. That runs no engine.",
  engine: "Engine checked: it was run on a GPU, and its network was simulated too.",
};
const REFERENCES = { sample: "against its expected outputs", xla: "against XLA" };
const TITLES = ["Output", "Largest error", "Relative error", "Module's own", "Cosine", "Top-k"];

export function checksCard(build) {
  if (!build.checks.length) {
    const how = ["Send samples, or set the option ", h("code", "check"), ", to compare outputs."];
    return build.status === "succeeded" && card("Checks", empty("Not checked", h("p", how)));
  }
  const notes = new Set(build.checks.flatMap((check) => [CHECKED[check.checked], ...check.notes]));
  return card(
    "Checks",
    [...notes].map((note) => h("p.note", note)),
    h("ul.rows", build.checks.map(checkRow)),
  );
}

function checkRow(check) {
  const reference = REFERENCES[check.reference] ?? "had no reference";
  const located = (what, cause) =>
    cause &&
    h("div.wide", reasonView(`First ${what} at ${format.place(cause)}: ${cause.message}`, cause));
  const places = [check.first_overflow, check.first_departure].map((at) => at && format.place(at));
  const isOnePlace = places[0] === places[1];
  const rows = check.outputs.map((output) => figures(output, check));
  return h(
    "li",
    badge(check.verdict),
    check.first_overflow && h("span.chip", "overflowed"),
    h("span.grow", `Sample ${check.sample}${check.entry ? ` of ${check.entry}` : ""} ${reference}`),
    h("span.dim", check.inputs),
    h("span.chip", check.gpu ?? "simulator"),
    check.detail && h("p.wide", check.detail),
    located("overflows", check.first_overflow),
    check.advice && h("p.wide", h("strong", "What to do: "), check.advice),
    !isOnePlace && located("differs", check.first_departure),
    rows.length > 0 && h("div.wide.figures.unrolled", table(TITLES, rows)),
  );
}

/** An error that is finite only because later ops hid an overflow must not pass for rounding. */
function figures(output, check) {
  const largest = format.error(output.max_abs_error);
  const isSpoilt = output.verdict !== "passed" || check.verdict === "passed";
  const isHidden = check.first_overflow && isSpoilt && largest && largest !== "infinite";
  return [
    [h("code", output.name), output.verdict !== "passed" && [" ", badge(output.verdict)]],
    isHidden ? `${largest}, after an overflow` : largest,
    ...[output.relative_error, output.rounding_error].map(format.error),
    format.cosine(output.cosine),
    format.agreement(output),
  ];
}

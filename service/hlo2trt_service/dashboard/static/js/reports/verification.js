// A verification: each sample's outputs beside the expected and the simulated ones.

import { h } from "../dom.js";
import * as format from "../format.js";
import { batches } from "../plan/inspector.js";
import { badge, folded, table } from "../widgets.js";

const ORDER = ["failed", "inconclusive", "passed"];
const SIDES = ["expected", "simulated"];
const TITLES = [
  "Output",
  "Beside",
  "Verdict",
  "Largest error",
  "Relative error",
  "Cosine",
  "Top-k",
];
const SAMPLES_AT_ONCE = 12;

const rank = ({ verdict }) => ORDER.indexOf(verdict);
const worstFirst = (items) => items.toSorted((a, b) => rank(a) - rank(b));

export function verificationView({ samples }) {
  if (!samples.length) return h("p.note", "It ran no sample.");
  const sorted = worstFirst(samples);
  const counts = [...Map.groupBy(sorted, (sample) => sample.verdict)].map(
    ([verdict, alike]) => `${format.number(alike.length)} ${verdict}`,
  );
  return h(
    "div.samples",
    h("p", `${format.count(samples.length, "sample")}: ${counts.join(", ")}.`),
    batches(sorted, SAMPLES_AT_ONCE, (sample) => sampleRow(sample, sample === sorted[0])),
  );
}

function sampleRow(sample, open) {
  const title = h(
    "span.report-title",
    badge(sample.verdict),
    h("span.name", sample.name),
    sample.entry && h("span.dim.name", `in ${sample.entry}`),
  );
  return Object.assign(
    folded(title, () => outputsView(sample)),
    { open },
  );
}

function outputsView(sample) {
  const sided = SIDES.flatMap((side) => sample[side].map((output) => ({ ...output, side })));
  const outputs = [...Map.groupBy(worstFirst(sided), (output) => output.name).values()].flatMap(
    (alike) => alike.toSorted((a, b) => SIDES.indexOf(a.side) - SIDES.indexOf(b.side)),
  );
  const details = outputs
    .filter(({ detail }) => detail && !sample.detail?.includes(detail))
    .map(({ side, detail }) => h("p.note.name", `Beside ${side}: ${detail}`));
  const missing = SIDES.filter((side) => !sample[side].length).join(" or ");
  return [
    sample.detail && h("p.advice.name", sample.detail),
    outputs.length > 0 &&
      h("div.scroll.unrolled", { tabindex: 0 }, table(TITLES, outputs.map(figures))),
    details,
    missing && h("p.note", `It was not compared with ${missing} outputs.`),
  ];
}

const figures = (output) => [
  h("code.name", output.name),
  output.side,
  badge(output.verdict),
  format.error(output.max_abs_error),
  format.error(output.relative_error),
  format.cosine(output.cosine),
  format.agreement(output),
];

// The plan as a picture: where it splits and why, beside the segment that is selected.

import { h, show } from "../dom.js";
import * as format from "../format.js";
import { reasonView } from "../problems.js";
import { folded } from "../widgets.js";
import { byEntry } from "./entries.js";
import { graphView } from "./graph.js";
import { batches, inspector } from "./inspector.js";
import { opsView } from "./ops.js";
import { culpritOf, reasonsOf } from "./reasons.js";

const MOST_CULPRITS = 8;

/** Opens on segment `wanted`, or else on the first that the model splits for. */
export function planView(plan, wanted, onselect = () => {}) {
  return [
    (plan.warnings ?? []).map((warning) =>
      h("p.note", h("span.badge.warn", "warning"), " ", warning),
    ),
    byEntry(plan, (own) => segmentsView(own, wanted, onselect)),
    remarks(plan.departures, "departure", "from the StableHLO specification"),
    remarks(plan.notes ?? [], "note", "on what was left in a slower form"),
    folded("The simplified module", () => h("pre.log", { tabindex: 0 }, plan.module)),
    Object.entries(plan.graphs ?? {}).map(([stage, text]) =>
      folded(`The graph after ${stage}`, () => h("pre.log", { tabindex: 0 }, text)),
    ),
  ];
}

function segmentsView(plan, wanted, onselect) {
  const { segments } = plan;
  const panel = h("section.inspector", { "aria-label": "Selected segment" });
  const graph = graphView(plan, choose);
  const opsOf = opsView(segments, choose);

  function select(number) {
    graph.mark(number);
    show(panel, inspector(segments[number], number, opsOf(number)));
  }

  function choose(number) {
    select(number);
    onselect(number);
    // On a phone the panel lies under the graph, and may be out of sight.
    if (panel.getBoundingClientRect().top > innerHeight - 80)
      panel.firstChild.scrollIntoView(false);
  }

  const firstSplit = segments.findIndex((segment) => reasonsOf(segment).length);
  const opening = [wanted, firstSplit, 0].find((number) => number in segments);
  // Once it is on the page, so that the graph can scroll to it.
  if (segments.length) queueMicrotask(() => select(opening));
  return [summary(segments, choose), h("div.plan", graph.element, panel)];
}

function summary(segments, choose) {
  const opsIn = (backend) =>
    format.sum(segments.map((segment) => (segment.backend === backend ? segment.ops.length : 0)));
  const [converted, total] = [opsIn("tensorrt"), opsIn("tensorrt") + opsIn("xla")];
  const refused = segments.flatMap((segment, index) =>
    reasonsOf(segment).map((reason) => ({ name: culpritOf(reason), number: index })),
  );
  const culprits = [...Map.groupBy(refused, (op) => op.name)].map(([name, found]) =>
    h(
      "button.chip.xla",
      { type: "button", onclick: () => choose(found[0].number) },
      name,
      found.length > 1 && ` ×${format.number(found.length)}`,
    ),
  );
  const unlisted = culprits.length - MOST_CULPRITS;
  return h(
    "p.chips.summary",
    h("span", `TensorRT runs ${format.number(converted)} of ${format.count(total, "op")}.`),
    culprits.length > 0 && h("span", segments.length > 1 ? "It splits at" : "Left to XLA:"),
    culprits.slice(0, MOST_CULPRITS),
    unlisted > 0 && h("span", `and ${unlisted} more`),
  );
}

function remarks(causes, noun, about) {
  const draw = (cause) =>
    reasonView([h("code.dim", format.place(cause)), " ", cause.message], cause);
  const title = `${format.count(causes.length, noun)} ${about}`;
  return causes.length > 0 && folded(title, () => batches(causes, 20, draw));
}

// What one segment holds: why it is there, its patterns, its layers and its ops.

import { h } from "../dom.js";
import * as format from "../format.js";
import { button } from "../widgets.js";
import { sizeOf } from "./graph.js";
import { reasonsOf, refusalView } from "./reasons.js";
import { tensorTable } from "./signature.js";

const REASONS_AT_ONCE = 5;
const WHY = { xla: "Why it runs in XLA", tensorrt: "Why it is a separate engine" };

export function inspector(segment, number, ops) {
  const reasons = reasonsOf(segment);
  const memory = segment.activation_bytes;
  const section = (title, ...body) => h("section", { "aria-label": title }, h("h4", title), body);
  const tally = (title, counts) => Object.keys(counts).length > 0 && section(title, chips(counts));
  return [
    h(
      "header",
      h("h3", `Segment ${number}`),
      h("span.badge", { class: segment.backend }, format.BACKENDS[segment.backend]),
      h("span.dim", sizeOf(segment), memory > 0 && ` · ${format.bytes(memory)} of activations`),
    ),
    reasons.length > 0 &&
      section(WHY[segment.backend], batches(reasons, REASONS_AT_ONCE, refusalView)),
    tally("Raised patterns", segment.patterns),
    tally("Layers", segment.layers),
    section("Ops", ops),
    h(
      "details",
      h(
        "summary",
        `${format.count(segment.inputs.length, "input")}, `,
        format.count(segment.outputs.length, "output"),
      ),
      tensorTable({ reads: segment.inputs, writes: segment.outputs }),
    ),
  ];
}

const chips = (counts) =>
  h(
    "p.chips",
    Object.entries(counts)
      .sort(([, a], [, b]) => b - a)
      .map(([name, n]) => h("span.chip", name.toLowerCase(), " ", h("b", format.number(n)))),
  );

/** Draws only the first few, and more on request: a segment may hold a hundred thousand ops. */
export function batches(items, size, draw) {
  const list = h("div.batches");
  const more = button("", extend, { kind: "quiet" });
  function extend() {
    list.append(...items.slice(list.childElementCount, list.childElementCount + size).map(draw));
    const left = items.length - list.childElementCount;
    more.textContent = `Show more (${format.number(left)} left)`;
    more.hidden = !left;
  }
  extend();
  return [list, more];
}

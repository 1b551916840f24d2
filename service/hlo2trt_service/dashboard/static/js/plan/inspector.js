// What one segment holds: why it fell back, its patterns, its layers and its ops.

import { h, show } from "../dom.js";
import * as format from "../format.js";
import { reasonView } from "../problems.js";
import { button, filterInput } from "../widgets.js";
import { sizeOf } from "./graph.js";
import { tensorTable } from "./signature.js";

const [OPS_AT_ONCE, REASONS_AT_ONCE] = [100, 5];

export function inspector(segment, number) {
  const refused = segment.ops.filter((op) => op.fallback_reason);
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
    refused.length > 0 && section("Why it runs in XLA", batches(refused, REASONS_AT_ONCE, refusal)),
    tally("Raised patterns", segment.patterns),
    tally("Layers", segment.layers),
    section("Ops", opList(segment.ops)),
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

const whyRefused = ({ fallback_reason: reason, source, line, name }) =>
  reasonView(reason, { source, line, op: name });

const refusal = (op) =>
  h(
    "div.refusal",
    h("p", h("code", op.name), " ", h("code.dim", format.place(op))),
    whyRefused(op),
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

function opList(ops) {
  const list = h("div.ops", { tabindex: 0 }, batches(ops, OPS_AT_ONCE, opRow));
  const filter = filterInput(ops, {
    label: "Filter ops",
    placeholder: "Filter by name, type, line or “emulated”",
    textOf: (op) => `${op.name} ${op.results} ${note(op)}`,
    placeOf: (op) => op,
    onfound: (found) =>
      show(list, found.length ? batches(found, OPS_AT_ONCE, opRow) : h("p.note", "No op matches.")),
  });
  return [ops.length > 12 && filter, list];
}

function note(op) {
  if (op.fallback_reason) return "fallback";
  if (!op.emulated) return "";
  const scratch = op.scratch_bytes ? `, ${format.bytes(op.scratch_bytes)} scratch` : "";
  return `emulated in ${format.count(op.layers, "layer")}${scratch}`;
}

function opRow(op) {
  const cells = [
    h("code.op-name", op.name.replace(/^stablehlo\./, "")),
    h(
      "span.grow",
      h("code.dim", op.results.join(", ")),
      " ",
      note(op) && h("span.chip.xla", note(op)),
    ),
    h("span.dim", { title: format.place(op) }, op.line && `line ${op.line}`),
  ];
  if (!op.fallback_reason) return h("div.op", cells);
  return h("details", h("summary.op", cells), whyRefused(op));
}

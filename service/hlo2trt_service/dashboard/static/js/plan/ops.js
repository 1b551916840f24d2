// The ops of the selected segment, and a filter that searches every segment.

import { h, show } from "../dom.js";
import * as format from "../format.js";
import { reasonView } from "../problems.js";
import { button, filterInput } from "../widgets.js";
import { batches } from "./inspector.js";

const AT_ONCE = 100;

/** Returns a function that gives the view for a segment. What was typed outlasts the choice. */
export function opsView(segments, choose) {
  const rows = segments.flatMap(({ ops }, segment) =>
    ops.flatMap((op) => [
      { op, segment },
      ...(op.inner ?? []).map((inner) => ({ op: inner, segment, holder: op })),
    ]),
  );
  const hasOneFile = new Set(rows.map(({ op }) => op.line && op.file).filter(Boolean)).size < 2;
  const list = h("div.ops", { tabindex: 0 });
  let [found, selected] = [rows, 0];

  const filter = filterInput(rows, {
    label: "Filter ops",
    placeholder: "Name, type, “line 20” or “emulated”",
    textOf: (row) => `${row.op.name} ${target(row.op)} ${row.op.results} ${note(row)}`,
    placeOf: (row) => row.op,
    onfound(matching) {
      found = matching;
      draw();
    },
  });

  function draw() {
    const here = found.filter((row) => row.segment === selected);
    const elsewhere = filter.value.trim() ? found.filter((row) => row.segment !== selected) : [];
    const shown = [...here, ...elsewhere];
    show(list, shown.length ? batches(shown, AT_ONCE, rowView) : h("p.note", "No op matches."));
  }

  function goTo(segment) {
    choose(segment);
    filter.focus(); // The button that had it is gone.
  }

  function rowView(row) {
    const { op, segment, holder } = row;
    const where = hasOneFile ? "line " : `${op.file?.split(/[/\\]/).at(-1)}:`;
    const cells = [
      h("code.op-name", op.name.replace(/^stablehlo\./, "")),
      h(
        "span.grow",
        h("code.dim", `${target(op)} ${op.results.join(", ")}`.trim()),
        " ",
        note(row) && h("span.chip", { class: holder ? null : "xla" }, note(row)),
      ),
      segment !== selected && button(`segment ${segment}`, () => goTo(segment), { kind: "quiet" }),
      h("span.dim", { title: format.place(op) }, op.line && `${where}${op.line}`),
    ];
    if (!op.fallback_reason || segment !== selected) return h("div.op", cells);
    const why = reasonView(op.fallback_reason, { source: op.source, line: op.line, op: op.name });
    return h("details", h("summary.op", cells), why);
  }

  return (number) => {
    selected = number;
    draw();
    return [rows.length > 1 && filter, list];
  };
}

const target = (op) => (op.target ? `@${op.target}` : "");

function note({ op, holder }) {
  if (holder) return holder.name.endsWith("while") ? "in a loop" : "in a branch";
  if (op.fallback_reason) return "fallback";
  if (!op.emulated) return "";
  const scratch = op.scratch_bytes ? `, ${format.bytes(op.scratch_bytes)} scratch` : "";
  return `emulated in ${format.count(op.layers, "layer")}${scratch}`;
}

// Asks for the bounds of a module's dynamic axes, and turns the answers into options.

import { h } from "../dom.js";
import * as format from "../format.js";

const POINTS = { min: "Smallest", opt: "Usual", max: "Largest" };
const titleOf = ({ entry, name }) => (entry ? `${entry}/${name}` : name);

/** `suggested` maps a dimension's name to its range. */
export function boundsForm(inputs, suggested) {
  const axes = inputs.flatMap((input) =>
    input.shape.flatMap((size, axis) =>
      size === null ? { input, axis, declared: input.dim_names[axis] } : [],
    ),
  );
  const groups = Map.groupBy(axes, (each) => each.declared ?? each);
  const rows = [...groups.values()].map((uses) => dimensionRow(uses, suggested));

  // A row that takes another's name takes its bounds too.
  function relink() {
    for (const row of rows) row.refresh(rows.find((other) => other.name() === row.name()) !== row);
  }

  function options() {
    const answered = rows.filter((row) => row.range());
    const dims = Object.fromEntries(answered.map((row) => [row.name(), row.range()]));
    const names = new Map();
    for (const row of rows.filter((row) => Object.hasOwn(dims, row.name()))) {
      for (const { input, axis, declared } of row.uses) {
        if (declared) continue;
        names.set(input.name, (names.get(input.name) ?? input.dim_names).with(axis, row.name()));
      }
    }
    return { dims, dim_names: Object.fromEntries(names) };
  }

  const signature = inputs.map((input) => {
    const shape = input.shape.map((size, axis) => size ?? input.dim_names[axis]);
    return h("code.chip", `${titleOf(input)}: ${format.tensorType({ ...input, shape })}`);
  });
  const advice = rows.length
    ? "An engine takes any size from smallest to largest, and is tuned for the usual one."
    : "Every shape is fixed, so no bounds are needed.";
  const sharing = axes.some((each) => !each.declared) && " Give axes of equal size the same name.";
  relink();
  const element = h(
    "div.bounds",
    { oninput: relink },
    h("p.chips", signature),
    h("p.note", advice, sharing),
    rows.map((row) => row.element),
  );
  return { element, options };
}

function dimensionRow(uses, suggested) {
  const [{ input, axis, declared }] = uses;
  const initial = declared ?? `${input.name.replace(/\W/g, "_").slice(0, 60)}_${axis}`;
  const optional = uses.every((use) => use.input.bounded);
  const name = h("input", {
    value: initial,
    readonly: Boolean(declared),
    required: true,
    pattern: "[A-Za-z_][A-Za-z0-9_]{0,63}",
    title: "Letters, digits and underscores",
    "aria-label": `Name of ${initial}`,
  });
  const given = suggested[initial] ?? { min: optional ? null : 1 };
  const [low, usual, high] = Object.entries(POINTS).map(([point, label]) =>
    h("input", {
      type: "number",
      min: 0,
      max: 2 ** 31 - 1,
      value: given[point],
      "aria-label": `${label} ${initial}`,
    }),
  );
  const fields = [low, usual, high];
  const sizes = h(
    "fieldset.sizes",
    Object.values(POINTS).map((label, k) => h("label.field", label, fields[k])),
  );
  const where = uses.map((use) => `${titleOf(use.input)} axis ${use.axis}`).join(", ");
  const element = h(
    "div.dimension",
    h("label.field", h("span.name", where, optional && " (bounded by the module)"), name),
    sizes,
    h("p.note.linked", "Shares the bounds above."),
  );

  /** As in trtexec, the usual size is the largest unless it is given. */
  function range() {
    if (sizes.disabled || !low.value || !high.value) return null;
    const [min, opt, max] = [low.value, usual.value || high.value, high.value].map(Number);
    return { min, opt, max };
  }

  function refresh(linked) {
    sizes.disabled = linked;
    low.required = high.required = !optional || fields.some((field) => field.value);
    usual.placeholder = high.value;
    const { min = 0, opt = 0, max = 0 } = range() ?? {};
    high.setCustomValidity(min <= opt && opt <= max ? "" : "Needs smallest ≤ usual ≤ largest.");
  }

  return { element, uses, name: () => name.value, range, refresh };
}

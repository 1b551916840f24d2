// A plan's inputs and outputs, and the sizes that each profile allows.

import { h } from "../dom.js";
import * as format from "../format.js";
import { table } from "../widgets.js";
import { byEntry, sharedView } from "./entries.js";

/** `groups` maps a role to its tensors. */
export function tensorTable(groups) {
  const rows = Object.entries(groups).flatMap(([role, specs]) =>
    specs.map((spec) => [
      [h("code", spec.name), " ", h("span.dim", role)],
      [
        h("code", format.tensorType(spec)),
        " ",
        h("code.dim.whole", format.tensorBound(spec)),
        spec.engine_dtype !== spec.dtype &&
          h("span.dim", ` carried as ${spec.pairs ? "pairs of " : ""}${spec.engine_dtype}`),
      ],
    ]),
  );
  return h("div.scroll", { tabindex: 0 }, table(["Tensor", "Type and largest shape"], rows));
}

export const signatureView = (plan) => byEntry(plan, (own) => [callView(own), sharedView(own)]);

/** What a caller passes and gets, which leaves out the state. */
function callView({ inputs, outputs, profiles, assertions, uses = [] }) {
  const kept = new Set(uses.flatMap((use) => [use.input, use.output]));
  const passed = (specs) => specs.filter((spec) => !kept.has(spec.name));
  const several = profiles.length > 1;
  const ranges = profiles.flatMap((profile, index) =>
    Object.entries(profile).map(([name, { min, opt, max }]) => [
      [h("code", name), several && h("span.dim", ` profile ${index}`)],
      ...[min, opt, max].map(format.number),
    ]),
  );
  const sizes = ranges.length
    ? h("div.scroll", { tabindex: 0 }, table(["Size", "Smallest", "Usual", "Largest"], ranges))
    : h("p.note", "Every shape is fixed.");
  const conditions = assertions.map(({ formula, message }) =>
    h("code.chip", { title: message }, formula),
  );
  return h(
    "div.columns.even",
    tensorTable({ input: passed(inputs), output: passed(outputs) }),
    h("div", sizes, conditions.length > 0 && h("p.chips.note", "Requires", conditions)),
  );
}

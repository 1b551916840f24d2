// The options: the usual ones in front, those of quantization once they apply, the rest folded away.

import { h } from "../../dom.js";
import { card } from "../../widgets.js";
import { calibrates } from "../options.js";
import { fieldView } from "./field.js";
import { fileField } from "./files.js";

const IN_FRONT = "target precision activations keep_fp32 quantize check single_engine".split(" ");

export function optionsCard(form) {
  const { fields, typed } = form.derived;
  const grid = (within) =>
    h(
      "div.fields",
      within.map((field) => fieldView(form, field)),
    );
  const behind = Object.values(fields).filter((field) => !IN_FRONT.includes(field.name));
  const sections = Map.groupBy(behind, (field) => field.section);
  const [quantizing, loose] = ["Quantization", undefined].map((title) => {
    const within = sections.get(title);
    sections.delete(title);
    return within;
  });
  const set = [...loose, ...[...sections.values()].flat()].filter(
    (field) => field.fault || field.value !== undefined,
  );
  return card(
    "Options",
    grid(IN_FRONT.map((name) => fields[name])),
    typed.quantize &&
      h(
        "fieldset.quantizing",
        h("legend", "Quantization"),
        h("p.note", fields.quantize.about),
        calibrates(typed) && calibrationFields(form),
        grid(quantizing.filter((field) => field.applies)),
      ),
    h(
      "details",
      h("summary", "Labels and other options", set.length > 0 && setNote(set)),
      grid(loose),
      h(
        "div.sections",
        [...sections].map(([title, within]) => h("fieldset", h("legend", title), grid(within))),
      ),
    ),
  );
}

/** So that nothing acts, or is wrong, out of sight. */
function setNote(set) {
  const wrong = set.filter((field) => field.fault).length;
  return h(
    "span.chip",
    { class: wrong > 0 && "bad" },
    wrong ? `${wrong} to fix` : `${set.length} set`,
  );
}

function calibrationFields(form) {
  const { calibration, scales } = form.draft.files;
  const isLacking = form.wasTried === "build" && form.derived.lacksCalibration;
  const fault = isLacking && "Choose inputs to calibrate with, or saved scales.";
  return [
    fileField(form, "calibration", { disabled: scales.length > 0, fault }),
    fileField(form, "scales", { disabled: calibration.length > 0 }),
  ];
}

// The part of the options' form that opens once a type is chosen to quantize to.

import { h, show } from "../dom.js";
import { fileList } from "./file_list.js";

const calibrates = ({ quantize }) => ["int8", "fp8", "nvfp4"].includes(quantize);
/** An option that is not listed applies to every type. */
const APPLIES = {
  calibration_method: calibrates,
  calibration_percentile: (given) => calibrates(given) && given.calibration_method === "percentile",
  smoothing: ({ quantize }) => quantize === "int8",
  block_size: ({ quantize }) => quantize === "int4-weights",
};

/** `options` gives those of the whole form. */
export function quantizingForm(options) {
  const calibration = fileList(
    "Calibration inputs (.npz)",
    { multiple: true, accept: ".npz" },
    adapt,
  );
  const scales = fileList("Or saved scales (.json)", { accept: ".json" }, adapt);
  const data = h("div.fields", calibration.element, scales.element);
  const [note, settings] = [h("p.note"), h("div.fields")];
  const element = h(
    "fieldset.quantizing",
    { hidden: true },
    h("legend", "Quantization"),
    note,
    data,
    settings,
  );
  let fields = [];

  /** What does not apply is hidden, and is not sent. */
  function adapt() {
    element.hidden = !options().quantize;
    for (const { name, label } of fields) {
      label.hidden = label.control.disabled =
        element.hidden || APPLIES[name]?.(options()) === false;
    }
    data.hidden = !calibrates(options());
    calibration.input.disabled = scales.files().length > 0;
    scales.input.disabled = calibration.files().length > 0;
    calibration.input.setCustomValidity("");
  }

  const files = () =>
    data.hidden ? {} : { calibration: calibration.files(), scales: scales.files() };

  return {
    element,
    adapt,
    files,
    /** Each field is an option's `name` and the `label` that holds its control. */
    describe(about, given) {
      show(note, about.replaceAll("`", ""));
      fields = given;
      show(
        settings,
        fields.map((field) => field.label),
      );
    },
    /** A build needs the data, though a dry run does not. */
    reportMissing() {
      if (data.hidden || Object.values(files()).flat().length) return false;
      calibration.input.setCustomValidity("Choose inputs to calibrate with, or saved scales.");
      calibration.input.reportValidity();
      return true;
    },
  };
}

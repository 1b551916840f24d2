// The form for a build's options, labels and further files.

import { parse } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";

export function optionsForm() {
  const precision = select({ fp32: "fp32, as in the module", fp16: "fp16", bf16: "bf16" });
  const half = h("input", { type: "checkbox" });
  const kept = h("input", { placeholder: "softmax, model.py:40-52", spellcheck: "false" });
  precision.onchange = () => (half.disabled = kept.disabled = precision.value === "fp32");
  precision.onchange();
  const target = h("select");
  const check = h("input", { type: "checkbox" });
  const keepF64 = h("input", { type: "checkbox" });
  const keepFailed = h("input", { type: "checkbox" });
  const [rtol, atol] = [0, 1].map(() =>
    h("input", { type: "number", min: 0, step: "any", placeholder: "judged by rounding error" }),
  );
  const thresholds = validated(
    h("input", { placeholder: "out0:min_cosine=0.999, max_abs_error=0.1", spellcheck: "false" }),
    readThresholds,
  );
  const single = h("input", { type: "checkbox" });
  const weights = h("input", { type: "file", name: "weights" });
  const samples = h("input", { type: "file", multiple: true, accept: ".npz" });
  const labels = validated(h("input", { placeholder: "team=vision, release=12" }), readLabels);
  const more = validated(
    h("textarea", {
      name: "more",
      rows: 3,
      spellcheck: "false",
      placeholder: '{"entry": "forward"}',
    }),
    readObject,
  );
  let targets = [];

  const further = h(
    "details",
    h("summary", "Weights, samples, labels and other options"),
    h(
      "div.fields",
      h("label.field", "Weights (.safetensors or .npz)", weights),
      h("label.field", "Samples (.npz)", samples),
      h("label.field", "Labels", labels),
      h("label.field", "Relative tolerance of the check", rtol),
      h("label.field", "Absolute tolerance of the check", atol),
      h("label.field", "Thresholds of the check", thresholds),
      h("label.check", keepFailed, "Keep the engine if its check fails"),
      h("label.check", keepF64, "Run f64 in XLA, and never narrow it"),
      h("label.field", "Other options, as JSON", more),
    ),
  );
  // The browser cannot point at a field in a closed section.
  further.addEventListener("invalid", () => (further.open = true), { capture: true });

  return {
    element: h(
      "div.options",
      h(
        "div.fields",
        h("label.field", "Target", target),
        h("label.field", "Precision of matrix products", precision),
        h("label.check", half, "Half precision between products too (--fp16, --bf16)"),
        h("label.field", "Ops and source lines to keep in f32", kept),
        h("label.check", check, "Check the outputs against XLA's"),
        h("label.check", single, "Fail unless it fits one engine"),
      ),
      further,
    ),
    check,
    offer(offered) {
      targets = offered;
      const label = (each) => [format.target(each).name, each.gpu].filter(Boolean).join(" on ");
      target.replaceChildren(...offered.map((each) => h("option", label(each))));
    },
    typed: () => (more.validity.valid ? readObject(more.value) : {}),
    files: () => ({ weights: [...weights.files], samples: [...samples.files] }),
    labels: () => readLabels(labels.value),
    singleEngine: () => single.checked,
    options() {
      const { backend, gpu } = targets[target.selectedIndex] ?? {};
      const mixed = !half.disabled && {
        activations: half.checked ? "half" : "fp32",
        keep_fp32: listed(kept.value),
      };
      const gate = {
        rtol: rtol.value ? rtol.valueAsNumber : null,
        atol: atol.value ? atol.valueAsNumber : null,
        thresholds: thresholds.validity.valid ? readThresholds(thresholds.value) : {},
        keep_failed: keepFailed.checked,
      };
      const numerics = { precision: precision.value, ...mixed, keep_f64: keepF64.checked };
      return { backend, gpu, ...numerics, check: check.checked, ...gate };
    },
  };
}

const select = (choices) =>
  h(
    "select",
    Object.entries(choices).map(([value, label]) => h("option", { value }, label)),
  );

const listed = (text) => text.split(",").flatMap((item) => item.trim() || []);

/** The field is invalid, with the reason, while `read` throws on its text. */
function validated(field, read) {
  field.oninput = () => {
    try {
      read(field.value);
      field.setCustomValidity("");
    } catch (error) {
      field.setCustomValidity(error.message);
    }
  };
  return field;
}

function readObject(text) {
  const given = parse(text.trim() || "{}");
  if (given === null || typeof given !== "object" || Array.isArray(given)) {
    throw new Error("Write a JSON object.");
  }
  return given;
}

function readThresholds(text) {
  const limits = new Map();
  for (const item of listed(text)) {
    const [, output = "*", name, limit] = item.match(/^(?:([\w.*]+):)?(\w+)\s*=\s*(.+)$/) ?? [];
    if (!Number.isFinite(Number(limit))) throw new Error("Write them as out0:min_cosine=0.999.");
    limits.set(output, { ...limits.get(output), [name]: Number(limit) });
  }
  return Object.fromEntries(limits);
}

function readLabels(text) {
  return Object.fromEntries(
    listed(text).map((pair) => {
      const found = pair.match(/^([\w./-]{1,63})\s*=\s*(.*)$/);
      if (!found) throw new Error("Write labels as key=value, with commas between them.");
      return found.slice(1);
    }),
  );
}

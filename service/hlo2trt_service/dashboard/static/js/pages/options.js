// The form for a build's options, labels and further files. The options' schema gives its fields.

import { parse } from "../api.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { checkbox, controlFor, listed, select, typedIn } from "./controls.js";
import { quantizingForm } from "./quantizing.js";

const IN_FRONT = ["precision", "activations", "keep_fp32", "quantize", "check"];
/** The list of targets sets the first two, and the form for shapes the others. */
const SET_ELSEWHERE = ["backend", "gpu", "dims", "dim_names"];
/** Handier than the controls that their types would get. */
const HANDIER = {
  activations: () => checkbox("fp32", "half", "fp32"),
  quantize: (schema) => select(schema.anyOf[0].enum, null, "no"),
  block_size: () => select([16, 32, 64, 128], null, "default"),
  input_names: () => typedIn("ids, mask", readNames),
  output_names: () => typedIn("out0=logits", readNames),
  entries: () =>
    typedIn("prefill, decode", (text) => (text[0] === "{" ? readObject : listed)(text)),
  thresholds: () => typedIn("out0:min_cosine=0.999, max_abs_error=0.1", readThresholds),
};

export function optionsForm() {
  const target = h("select");
  const single = h("input", { type: "checkbox" });
  const weights = h("input", { type: "file", name: "weights", multiple: true });
  const samples = h("input", { type: "file", multiple: true, accept: ".npz" });
  const labels = typedIn("team=vision, release=12", readLabels);
  const more = typedIn('{"entry": "forward"}', readObject, "textarea");
  const [front, sections] = [h("div.fields"), h("div.sections")];
  const quantizing = quantizingForm(options);
  let [targets, controls] = [[], {}];

  const further = h(
    "details",
    h("summary", "Weights, samples, labels and other options"),
    h(
      "div.fields",
      labelled("Weights (.safetensors, shards or .npz)", weights),
      labelled("Samples (.npz)", samples),
      labelled("Labels", labels.input),
      labelled("Other options, as JSON", more.input),
    ),
    sections,
  );
  // The browser cannot point at a field in a closed section.
  further.addEventListener("invalid", () => (further.open = true), { capture: true });

  function describe({ properties }) {
    const names = Object.keys(properties).filter((name) => !SET_ELSEWHERE.includes(name));
    controls = Object.fromEntries(
      names.map((name) => [name, (HANDIER[name] ?? controlFor)(properties[name])]),
    );
    const field = (name) =>
      labelled(properties[name].title, controls[name].input, properties[name].description);
    const others = names.filter((name) => !IN_FRONT.includes(name));
    const behind = Map.groupBy(others, (name) => properties[name]["x-section"]);
    const own = behind.get("Quantization").map((name) => ({ name, label: field(name) }));
    quantizing.describe(properties.quantize.description, own);
    behind.delete("Quantization");
    show(
      front,
      labelled("Target", target),
      IN_FRONT.map(field),
      labelled("Fail unless it fits one engine", single),
    );
    show(
      sections,
      [...behind].map(([title, within]) =>
        h("fieldset", h("legend", title), h("div.fields", within.map(field))),
      ),
    );
    adapt();
  }

  function adapt() {
    const { precision, activations, keep_fp32: kept } = controls;
    if (!precision) return;
    activations.input.disabled = !precision.read();
    kept.input.disabled = !precision.read() && !options().quantize;
    quantizing.adapt();
  }

  /** Those that differ from their defaults. The JSON wins over a control. */
  function options() {
    const { backend, gpu } = targets[target.selectedIndex] ?? {};
    const set = Object.entries(controls).flatMap(([name, { input, read }]) =>
      input.disabled ? [] : [[name, read()]],
    );
    const given = [...Object.entries({ backend, gpu }), ...set];
    return { ...Object.fromEntries(given.filter(([, value]) => value != null)), ...more.read() };
  }

  return {
    element: h("div.options", { onchange: adapt }, front, quantizing.element, further),
    describe,
    offer(offered) {
      targets = offered;
      const label = (each) => [format.target(each).name, each.gpu].filter(Boolean).join(" on ");
      target.replaceChildren(...offered.map((each) => h("option", label(each))));
    },
    askForCheck: () => controls.check && (controls.check.input.checked = true),
    files: () => ({
      weights: [...weights.files],
      samples: [...samples.files],
      ...quantizing.files(),
    }),
    reportMissingFiles: quantizing.reportMissing,
    labels: () => labels.read() ?? {},
    singleEngine: () => single.checked,
    options,
  };
}

const labelled = (text, input, title) =>
  input.type === "checkbox"
    ? h("label.check", { title }, input, text)
    : h("label.field", { title }, text, input);

function readObject(text) {
  const given = parse(text);
  if (given === null || typeof given !== "object" || Array.isArray(given)) {
    throw new Error("Write a JSON object.");
  }
  return given;
}

function readNames(text) {
  const pairs = listed(text).map((item) => item.split("=").map((word) => word.trim()));
  if (pairs.every((pair) => pair.length === 1)) return pairs.flat();
  if (pairs.every((pair) => pair.length === 2)) return Object.fromEntries(pairs);
  throw new Error("Write a name for each, or pairs such as in0=ids.");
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

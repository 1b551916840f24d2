// What the form's texts say: each field's value or fault, and the options that they add up to.

import { literal } from "../commands.js";
import * as format from "../format.js";
import { LABELS, OTHER_OPTIONS, checkbox, menu, notationOf } from "./notations.js";

/** The target sets the first two, and the bounds of axes the others. */
const WITHOUT_A_FIELD = ["backend", "gpu", "dims", "dim_names"];

export const calibrates = ({ quantize }) => ["int8", "fp8", "nvfp4"].includes(quantize);
const isHalf = ({ precision = "fp32" }) => precision !== "fp32";
const APPLIES = {
  quantize: () => true,
  activations: isHalf,
  keep_fp32: (given) => isHalf(given) || given.quantize,
  calibration_method: calibrates,
  calibration_percentile: (given) => calibrates(given) && given.calibration_method === "percentile",
  smoothing: ({ quantize }) => quantize === "int8",
  block_size: ({ quantize }) => quantize === "int4-weights",
};
const applies = ({ name, section }, given) =>
  Boolean(APPLIES[name] ? APPLIES[name](given) : section !== "Quantization" || given.quantize);

const targetName = (each) => [format.target(each).name, each.gpu].filter(Boolean).join(" on ");
const defined = (object) =>
  Object.fromEntries(Object.entries(object).filter(([, value]) => value != null));
const same = (a, b) => literal(a) === literal(b);

/** The fields, by name, for the options' schema and the targets on offer. */
export function fieldsFor({ properties }, targets) {
  const options = Object.entries(properties)
    .filter(([name]) => !WITHOUT_A_FIELD.includes(name))
    .map(([name, schema]) => ({
      name,
      title: schema.title,
      about: schema.description.replaceAll("`", ""),
      section: schema["x-section"],
      notation: notationOf(name, schema),
    }));
  const names = targets.map(targetName);
  const target = menu(names, names[0], !names.length && "No worker offers one now");
  const others = [
    { name: "target", title: "Target", notation: target, targets, backend: properties.backend },
    { name: "single_engine", title: "Fail unless it fits one engine", notation: checkbox(false) },
    { name: "labels", title: "Labels", notation: LABELS },
    { name: "others", title: "Other options, as JSON", notation: OTHER_OPTIONS },
  ];
  return Object.fromEntries([...options, ...others].map((field) => [field.name, field]));
}

/**
 * The `options`, and the `fields` with their `text`, `value`, `applies`, `fault` and `note`.
 * `suggested` has options for the fields that the user has not touched.
 */
export function readOptions(blank, texts, suggested = {}) {
  const all = Object.values(blank).map((field) =>
    readField(field, texts[field.name] ?? field.notation.write(suggested[field.name])),
  );
  const fields = Object.fromEntries(all.map((field) => [field.name, field]));
  const others = fields.others.value ?? {};
  const values = defined(Object.fromEntries(all.map((field) => [field.name, field.value])));
  const options = {};
  for (const field of all) {
    field.applies = applies(field, { ...values, ...others });
    if (!field.applies) field.fault = null;
    else if (field.section) merge(field, { [field.name]: field.value });
  }
  merge(fields.target, chosenTarget(fields.target, others));

  function merge(field, given) {
    Object.assign(options, defined(given));
    for (const [name, value] of Object.entries(given)) {
      if (!Object.hasOwn(others, name) || same(value, others[name])) continue;
      const there = `Other options set ${name} to ${literal(others[name]).slice(0, 80)}`;
      if (field.value === undefined || !(field.name in texts)) field.note = `${there}.`;
      else {
        field.fault = `${there}. Keep one of the two.`;
        fields.others.fault = `“${field.title}” sets ${name} too. Keep one of the two.`;
      }
    }
  }

  return { fields, options: { ...options, ...others } };
}

function readField(field, text) {
  try {
    return { ...field, text, value: field.notation.read(text) };
  } catch (error) {
    return { ...field, text, fault: error.message };
  }
}

function chosenTarget(field, others) {
  const found = field.targets.find((each) => targetName(each) === field.text);
  if (field.text && !found) field.fault = `No worker offers ${field.text} now.`;
  const { backend, gpu } = found ?? {};
  // One backend's GPU means nothing to the other.
  return (others.backend ?? backend) === backend ? defined({ backend, gpu }) : { backend };
}

/** The texts that read as `options`. What no field can say goes under Other options. */
export function textsFor(fields, given) {
  const options = { backend: fields.target.backend.default, ...given };
  const target = fields.target.targets.find(
    ({ backend, gpu }) => backend === options.backend && gpu == options.gpu,
  );
  const texts = Object.fromEntries(
    Object.entries(options).flatMap(([name, value]) =>
      fields[name]?.section ? [[name, fields[name].notation.write(value)]] : [],
    ),
  );
  if (target) texts.target = targetName(target);
  const said = readOptions(fields, texts).options;
  const unsaid = Object.entries(options).filter(([name, value]) => !same(value, said[name]));
  for (const [name] of unsaid) delete texts[name];
  return unsaid.length ? { ...texts, others: literal(Object.fromEntries(unsaid)) } : texts;
}

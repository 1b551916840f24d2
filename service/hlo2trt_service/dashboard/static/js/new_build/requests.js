// Derives from a draft all that the page shows, and the bodies of the three requests that it makes.

import { readBounds, withBounds } from "./bounds.js";
import { isObject } from "./notations.js";
import { calibrates, readOptions } from "./options.js";

/** The options that decide which inputs there are, and what they are called. */
const NAMING = ["entry", "names", "input_names", "custom_calls", "module", "function"];

/** `inputs` are those of the signature that was read last. */
export function derive(draft, blankFields, inputs) {
  const { options: suggested, dims } = Object.assign(
    {},
    ...draft.files.module.map((file) => file.suggests),
  );
  const { fields, options: typed } = readOptions(blankFields, draft.texts, suggested);
  const bounds = readBounds(inputs ?? [], draft, typed, dims);
  const files = calibrates(typed) ? draft.files : { ...draft.files, calibration: [], scales: [] };
  const options = withBounds(typed, bounds);

  const { module, weights, samples, calibration, scales } = files;
  const program = programOf(module, weights);
  const plan = { ...program, options, single_engine: fields.single_engine.value ?? false };
  const named = [...weights, ...samples, ...scales].filter((file) => file.name);
  const bodies = {
    signature: { ...program, options: naming(typed) },
    plan,
    build: {
      ...plan,
      samples: samples.map(digest),
      calibration: calibration.map(nameAndDigest),
      scales: scales.map(digest)[0] ?? null,
      file_names: Object.fromEntries(named.map((file) => [digest(file), file.name])),
      labels: fields.labels.value ?? {},
    },
  };
  const used = Object.values(files).flat();
  return {
    fields,
    typed,
    bounds,
    bodies,
    files: used,
    canBeRead: module.length > 0 && [...module, ...weights].every((x) => x.sha256 && !x.fault),
    lacksCalibration: calibrates(typed) && !calibration.length && !scales.length,
    hasFaults: [...used, ...Object.values(fields), ...bounds.axes, ...bounds.values].some(
      (each) => each.fault || each.nameFault,
    ),
  };
}

/** A file that is still to be uploaded already makes a request another one. */
const digest = (file) => file.sha256 ?? "";
const nameAndDigest = (file) => ({ name: file.name, sha256: digest(file) });

function programOf(modules, weights) {
  const [first, ...more] = modules.map(nameAndDigest);
  return {
    module: first?.sha256 ?? null,
    name: first?.name ?? null,
    more_modules: more,
    weights: weights.map(digest)[0] ?? null,
    more_weights: weights.slice(1).map(digest),
  };
}

function naming(options) {
  if (!isObject(options)) return options;
  const kept = Object.entries(options).filter(([name]) => NAMING.includes(name));
  const { entries } = options;
  const each = isObject(entries) && Object.entries(entries).map(([k, own]) => [k, naming(own)]);
  if (entries) kept.push(["entries", each ? Object.fromEntries(each) : entries]);
  return Object.fromEntries(kept);
}

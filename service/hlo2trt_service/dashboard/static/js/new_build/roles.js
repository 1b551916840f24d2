// What each of a build's files is for, and which field a file goes to when it is dropped or chosen.

import { toast } from "../widgets.js";

export const ROLES = {
  module: { title: "Module file", suffixes: [".mlir", ".mlirbc", ".stablehlo", ".jaxexport"] },
  weights: { title: "Weights (.safetensors, shards or .npz)", suffixes: [".safetensors", ".npz"] },
  samples: { title: "Samples (.npz)", suffixes: [".npz"] },
  calibration: { title: "Calibration inputs (.npz)", suffixes: [".npz"] },
  scales: { title: "Or saved scales (.json)", suffixes: [".json"], isSingle: true },
};

function fits({ name }, role) {
  const unpacked = name.toLowerCase().replace(/\.(gz|zst)$/, "");
  return ROLES[role].suffixes.some((suffix) => unpacked.endsWith(suffix));
}

/**
 * Gives each File to the first of `roles` that takes its suffix, so that weights never replace a
 * module. An unknown suffix goes to the first.
 */
export function sortOut(form, files, roles) {
  const roleOf = (file) =>
    roles.find((role) => fits(file, role)) ?? (fits(file, "scales") ? null : roles[0]);
  const sorted = Map.groupBy(files, roleOf);
  for (const { name } of sorted.get(null) ?? []) {
    toast(`Left out ${name}. The only JSON that a build takes is its scales, under Quantization.`);
  }
  sorted.delete(null);
  for (const [role, chosen] of sorted) choose(form, role, chosen);
  return sorted;
}

/** Modules and scales replace those before. Samples from two folders may well share a name. */
export function choose(form, role, chosen) {
  const isNamesake = (old) => chosen.some((file) => file.name === old.name);
  const replaces = (old) =>
    role === "module" ||
    ROLES[role].isSingle ||
    (isNamesake(old) && (role === "weights" || old.fault));
  form.addFiles(role, ROLES[role].isSingle ? chosen.slice(-1) : chosen, replaces);
}

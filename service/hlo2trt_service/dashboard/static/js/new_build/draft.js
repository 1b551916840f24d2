// All that the user has put into the form. It is plain data, which outlasts a reload of the tab.

import { ifStorable } from "../storage.js";
import { LABELS } from "./notations.js";
import { textsFor } from "./options.js";

/**
 * - `files`: by role, each `{ name, bytes, sha256, fault }`, its `disk` File while this page has it
 *   and, for an example, what it `suggests`.
 * - `texts`: what is typed in each field. `names` and `ranges`: the answers about bounds.
 * - `holdsBounds`: its texts hold bounds that should move to their rows once the module is read.
 * - `error`: that of the build that it edits, whose advice is wanted beside the fields.
 */
export const blankDraft = () => ({
  files: { module: [], weights: [], samples: [], calibration: [], scales: [] },
  texts: {},
  names: {},
  ranges: {},
  holdsBounds: false,
});

export function draftOf(build, fields) {
  const stored = (...digests) =>
    digests.filter(Boolean).map((sha256) => ({ name: build.file_names?.[sha256], sha256 }));
  return {
    ...blankDraft(),
    files: {
      module: [{ name: build.name, sha256: build.module }, ...(build.more_modules ?? [])],
      weights: stored(build.weights, ...(build.more_weights ?? [])),
      samples: stored(...build.samples),
      calibration: build.calibration ?? [],
      scales: stored(build.scales),
    },
    texts: {
      ...textsFor(fields, build.options),
      labels: LABELS.write(build.labels),
      single_engine: fields.single_engine.notation.write(build.single_engine),
    },
    holdsBounds: true,
    error: build.error,
  };
}

export function recordOf(disk) {
  const name = [...disk.name.replace(/[\0-\x1f\x7f]/g, " ")].slice(-255).join("");
  // The browser would not notice an empty file being filled.
  return { name, bytes: disk.size, ...(disk.size ? { disk } : { fault: "It is empty." }) };
}

/** What the service calls a module's entry: see its `entry_name`. */
export function entryOf({ name }) {
  const stem = name.replace(/^.*[/\\]|(\.zst)?(\.gz)?$/g, "").replace(/(?<=.)\.[^.]*$/, "");
  return stem.replace(/^[.-]|[^\w.-]/gu, "_").slice(0, 64) || "main";
}

/** `kept` go on applying to a module that takes another's place, where its inputs are the same. */
export function passOn(kept, before, after) {
  const prefix = `${entryOf(before)}/`;
  for (const key of Object.keys(kept).filter((key) => key.startsWith(prefix))) {
    kept[`${entryOf(after)}/${key.slice(prefix.length)}`] = kept[key];
  }
}

const place = (id) => `draft ${location.pathname} ${id}`;

/** A draft of null is forgotten. */
export function save(id, draft) {
  const text = JSON.stringify(draft, (key, value) => (value instanceof File ? undefined : value));
  ifStorable(() => sessionStorage.setItem(place(id), text));
}

export function load(id) {
  const draft = ifStorable(() => JSON.parse(sessionStorage.getItem(place(id))));
  for (const file of Object.values(draft?.files ?? {}).flat()) {
    if (!file.sha256) file.fault ??= "The page was reloaded before it was uploaded.";
  }
  return draft;
}

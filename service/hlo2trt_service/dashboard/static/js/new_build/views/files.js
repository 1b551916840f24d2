// The module, the examples, and the fields for further files. Each file is listed and can be removed.

import { h } from "../../dom.js";
import * as format from "../../format.js";
import { button, card } from "../../widgets.js";
import { ROLES, choose, sortOut } from "../roles.js";
import { faultView, faulty } from "./field.js";

export function filesCard(form, examples, onexample) {
  const example = (each) =>
    h(
      "button.example",
      { type: "button", onclick: () => onexample(each) },
      h("strong", each.title),
      h("span.dim", each.about),
    );
  return card(
    "Module",
    h("div.sources", moduleField(form), h("div.examples", examples.map(example))),
    h("div.sources", fileField(form, "weights"), fileField(form, "samples")),
  );
}

function picker(onfiles, attributes) {
  function onchange({ target }) {
    const files = [...target.files];
    target.value = ""; // So that the same file can be chosen again.
    if (files.length) onfiles(files);
  }
  return h("input", { type: "file", onchange, ...attributes });
}

const pickingButton = (text, onfiles, attributes) =>
  h("label.button.picking", picker(onfiles, { class: "unseen", ...attributes }), text);

const zone = (form, role) => ({
  "data-key": role,
  "data-role": role,
  class: form.over === role && "over",
});

function moduleField(form) {
  const onfiles = (files) => sortOut(form, files, ["module", "weights"]);
  const add = (files) =>
    form.addFiles("module", files, (old) => files.some((file) => file.name === old.name));
  const attributes = { class: "unseen", multiple: true, "aria-label": ROLES.module.title };
  return h(
    "div.file-field",
    zone(form, "module"),
    h(
      "label.drop",
      picker(onfiles, attributes),
      h("strong", "Drop a StableHLO module here, or ", h("u", "browse")),
      h("span.dim", "MLIR text or bytecode, a portable artifact or a jax.export file"),
      h("span.dim", "Several become the entries of one bundle"),
    ),
    fileList(form, "module"),
    form.draft.files.module.length > 0 && pickingButton("Add an entry", add, { multiple: true }),
  );
}

export function fileField(form, role, { disabled, fault } = {}) {
  const { title, suffixes, isSingle } = ROLES[role];
  const accept = role !== "weights" && suffixes.join(); // Weights are known by their contents.
  const attributes = { multiple: !isSingle, accept, disabled, ...faulty(fault) };
  const input = picker((files) => choose(form, role, files), attributes);
  return h(
    "div.file-field.boxed",
    zone(form, role),
    h("label.field", title, input),
    faultView(fault),
    fileList(form, role),
  );
}

function fileList(form, role) {
  const files = form.draft.files[role];
  const removeAll = () => form.addFiles(role, [], () => true);
  const size = files.every((file) => file.bytes != null) && format.sum(files.map((x) => x.bytes));
  const total = [format.count(files.length, "file"), size && format.bytes(size)].filter(Boolean);
  return [
    h(
      "ul.files",
      { "aria-label": `Chosen: ${ROLES[role].title}` },
      files.map((file, index) => fileRow(form, role, file, file.name ?? `${role} ${index}`)),
    ),
    files.length > 1 &&
      h(
        "p.files-total",
        h("span.dim.grow", total.join(", ")),
        button("Remove all", removeAll, { kind: "quiet" }),
      ),
  ];
}

function fileRow(form, role, file, name) {
  const remove = () => form.addFiles(role, [], (old) => old === file);
  return h(
    "li",
    { "data-key": name },
    h("span.name.grow", name),
    h("span.dim.whole", file.bytes == null ? "stored" : format.bytes(file.bytes)),
    button("Remove", remove, { kind: "quiet", "aria-label": `Remove ${name}` }),
    file.fault && remedies(form, role, file, name),
  );
}

function remedies(form, role, file, name) {
  const goOn = () => form.settle(() => delete file.fault);
  return h(
    "div.remedies",
    faultView(file.fault),
    chooseAgain(form, role, file, { "aria-label": `Choose ${name} again`, ...faulty(file.fault) }),
    file.disk && button("Upload it", goOn, { "aria-label": `Upload ${name}` }),
    file.sha256 && button("Keep the uploaded copy", goOn),
  );
}

export function chooseAgain(form, role, file, attributes) {
  const replace = (files) => form.addFiles(role, files, (old) => old === file);
  return pickingButton("Choose it again", replace, attributes);
}

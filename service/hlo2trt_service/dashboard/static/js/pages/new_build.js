// Takes a module, finds its dynamic axes with a dry run, asks for their bounds and builds it.

import { get, problemOf, send } from "../api.js";
import { buildHref } from "../builds.js";
import { literal } from "../commands.js";
import { h, patch, show } from "../dom.js";
import * as format from "../format.js";
import { quantizationCard } from "../plan/quantization.js";
import { planView } from "../plan/view.js";
import { problemView } from "../problems.js";
import { button, card, heading, loading, meter, toast } from "../widgets.js";
import { boundsForm } from "./bounds.js";
import { optionsForm } from "./options.js";

const NAMING = ["entry", "entries", "names", "input_names", "dim_names"];

export function newBuildPage({ signal }) {
  document.title = "New build · hlo2trt";
  const [shapes, reply, examples] = [h("div"), h("div.slot"), h("div.examples")];
  const [chosen, settings] = [h("span.chosen"), optionsForm()];
  const submit = h("button.button.primary", "Build");
  const actions = h("fieldset.actions", button("Preview the plan", preview), submit);
  const form = h(
    "form.stack",
    { hidden: true, novalidate: true, onsubmit: build, onchange: reconsider },
    h("div.columns.even", card("Shapes", shapes), card("Options", settings.element)),
    actions,
  );
  const ranges = Object.create(null); // Kept, so that reading a module again loses no bounds.
  let module, bounds, request, readWith;

  /** Sends one request at a time, showing in `slot` how it goes. Resolves to nothing if it fails. */
  async function ask(slot, doing, path, options, extras) {
    request?.abort();
    request = new AbortController();
    const progress = (share) =>
      patch(slot, loading(share < 1 ? ["Uploading…", meter(share, format.percent(share))] : doing));
    actions.disabled = true;
    show(reply);
    show(slot, loading(doing));
    try {
      const sent = { signal: AbortSignal.any([signal, request.signal]), onprogress: progress };
      const answer = await send("POST", path, { ...sent, ...body(module, options, extras) });
      actions.disabled = false;
      show(slot);
      return answer;
    } catch (error) {
      const problem = problemOf(error);
      if (problem.code === "blob_missing" && module.digest) {
        module.digest = null; // Evicted while this page stood open.
        return ask(slot, doing, path, options, extras);
      }
      show(slot, problemView(problem));
      actions.disabled = !bounds;
      slot.scrollIntoView({ block: "nearest" });
    }
  }

  /** Several files become the entries of one bundle. */
  function choose([file, ...more], suggested) {
    module = { file, more };
    const told = (each) => [h("strong.name", each.name), h("span.dim", format.bytes(each.size))];
    show(chosen, [file, ...more].map(told));
    form.hidden = false;
    readSignature(suggested);
  }

  /** The options that change the signature. */
  function naming() {
    const given = Object.entries(settings.options());
    return Object.fromEntries(given.filter(([name]) => NAMING.includes(name)));
  }

  async function readSignature(suggested) {
    Object.assign(ranges, bounds?.options().dims, suggested);
    [bounds, readWith] = [null, literal(naming())];
    const { weights } = settings.files();
    const found = await ask(shapes, "Reading the module…", "v1/signatures", naming(), { weights });
    if (!found) return shapes.append(button("Read it again", () => readSignature()));
    module.digest = found.module;
    bounds = boundsForm(found.inputs, ranges);
    show(shapes, bounds.element);
    shapes.scrollIntoView({ block: "nearest" });
  }

  function reconsider({ target }) {
    if (target.name === "weights" || literal(naming()) !== readWith) readSignature();
  }

  function options() {
    const [given, asked] = [settings.options(), bounds.options()];
    const joined = (name) => [name, { ...asked[name], ...given[name] }];
    return { ...given, ...Object.fromEntries(Object.keys(asked).map(joined)) };
  }

  /** Bounds that are typed as options need not be given again. */
  function complete() {
    const { profiles, dims } = settings.options();
    const fields = [...form.querySelectorAll("input:not([type=file]), textarea")];
    const excused = (field) => (profiles || dims) && field.validity.valueMissing;
    return fields.every((field) => excused(field) || field.reportValidity());
  }

  async function preview() {
    if (!complete()) return;
    const { weights } = settings.files();
    const plan = await ask(reply, "Planning…", "v1/plans", options(), { weights });
    if (!plan) return;
    show(reply, h("div.stack", card("Plan", planView(plan)), quantizationCard(plan.quantization)));
    reply.scrollIntoView({ block: "nearest" });
  }

  async function build(event) {
    event.preventDefault();
    if (!complete() || settings.reportMissingFiles()) return;
    const path = `v1/builds?single_engine=${settings.singleEngine()}`;
    const extras = { ...settings.files(), labels: settings.labels() };
    const started = await ask(reply, "Submitting…", path, options(), extras);
    if (started) location.hash = buildHref(started.id);
  }

  async function chooseExample({ file, dims }) {
    const found = await fetch(`examples/${file}`, { signal }).catch(() => null);
    if (!found?.ok) return signal.aborted || toast("The example could not be fetched.");
    await described;
    settings.askForCheck(); // Quick for these, though not for every model.
    choose([new File([await found.blob()], file)], dims);
  }

  const exampleButton = (example) =>
    h(
      "button.example",
      { type: "button", onclick: () => chooseExample(example) },
      h("strong", example.title),
      h("span.dim", example.about),
    );
  const complain = (error) => toast(problemOf(error).detail);
  get("examples/index.json", signal).then(
    (all) => show(examples, all.map(exampleButton)),
    complain,
  );
  const described = get("v1/options", signal).then(settings.describe, complain);
  get("v1/targets", signal).then(settings.offer, complain);

  const start = card("Module", h("div.sources", dropZone(signal, chosen, choose), examples));
  return h("div.stack", heading("New build"), start, form, reply);
}

/** A module that the service already holds goes by its digest, unless other files go with it. */
function body({ file, more, digest }, options, { labels = {}, ...others }) {
  if (digest && !more.length && !Object.values(others).flat().length) {
    const name = [...file.name.replace(/[\0-\x1f\x7f]/g, " ")].slice(-255).join("");
    const headers = { "Content-Type": "application/json" };
    return { body: literal({ module: digest, name, options, labels }), headers };
  }
  const form = new FormData();
  form.append("options", literal(options));
  form.append("labels", literal(labels));
  for (const [field, files] of Object.entries({ module: [file, ...more], ...others })) {
    for (const each of files) form.append(field, each);
  }
  return { body: form };
}

function dropZone(signal, chosen, onfile) {
  const picker = h("input.unseen", {
    type: "file",
    multiple: true,
    "aria-label": "Module file",
    onchange() {
      if (picker.files.length) onfile([...picker.files]);
      picker.value = ""; // So that the same file, once mended, can be chosen again.
    },
  });
  const zone = h(
    "label.drop",
    picker,
    h("strong", "Drop a StableHLO module here, or ", h("u", "browse")),
    h("span.dim", "MLIR text or bytecode, a portable artifact or a jax.export file"),
    h("span.dim", "Several become the entries of one bundle"),
    chosen,
  );
  // The whole window takes the drop, as a near miss would replace the page with the file.
  for (const type of ["dragover", "dragleave", "drop"]) {
    const listener = (event) => {
      if (!event.dataTransfer.types.includes("Files") || event.target.type === "file") return;
      event.preventDefault();
      zone.classList.toggle("over", type === "dragover");
      if (type === "drop") onfile([...event.dataTransfer.files]);
    };
    addEventListener(type, listener, { signal });
  }
  return zone;
}

// The New build page. It draws a `Form`, which goes on with its uploads while other pages are open.

import { buildUrl, fetchInTime, get, problemOf } from "../api.js";
import { buildHref, editHref } from "../builds.js";
import { h, patch, show } from "../dom.js";
import { problemView } from "../problems.js";
import { retriableProblem } from "../retrying.js";
import { account } from "../session.js";
import { button, card, confirm, empty, heading, loading, toast } from "../widgets.js";
import { blankDraft, draftOf, load, save } from "../new_build/draft.js";
import { takeDrops } from "../new_build/dropping.js";
import { Form } from "../new_build/form.js";
import { fieldsFor } from "../new_build/options.js";
import { barView } from "../new_build/views/bar.js";
import { filesCard } from "../new_build/views/files.js";
import { optionsCard } from "../new_build/views/options.js";
import { replySlot } from "../new_build/views/reply.js";
import { shapesCard } from "../new_build/views/shapes.js";

/** By the id of the build that each edits, or "". So editing one never costs a form in progress. */
const forms = new Map();
let inView = null;

addEventListener("beforeunload", (event) => {
  if ([...forms.values()].some((form) => form.uploads.progress)) event.preventDefault();
});

// What a lapsed session interrupted goes on after the next sign-in.
account.addEventListener("turn", () => {
  for (const form of forms.values()) {
    if (account.signedOut && !account.lapsed) form.cancel();
    else form.settle();
  }
});

export function newBuildPage({ query, signal }) {
  document.title = "New build · hlo2trt";
  const id = query.get("from") ?? "";
  const page = h("div.stack.new-build", loading("Loading the form…"));
  let opening;

  async function open() {
    opening?.abort();
    opening = new AbortController();
    const stay = AbortSignal.any([signal, opening.signal]);
    try {
      const urls = ["v1/options", "v1/targets", "examples/index.json"];
      const [schema, targets, examples] = await Promise.all(urls.map((url) => get(url, stay)));
      const form = await formFor(id, fieldsFor(schema, targets), stay);
      show(page, formView(form, examples, stay, startOver));
    } catch (error) {
      const problem = problemOf(error);
      const blank = h("a", { href: "#/new" }, "Start a new build");
      if (problem.code === "not_found") show(page, empty("There is no such build to edit", blank));
      else show(page, retriableProblem(problem, open, stay));
    }
  }

  async function startOver() {
    const loss = id ? "The form goes back to that build's." : "Its files and settings are removed.";
    if (!(await confirm("Start over?", loss, "Start over"))) return;
    forget(forms.get(id));
    await open();
    page.querySelector("input")?.focus();
  }

  open();
  return page;
}

async function formFor(id, fields, signal) {
  if (forms.has(id)) return Object.assign(forms.get(id), { fields });
  const draft = load(id) ?? (id ? draftOf(await get(buildUrl(id), signal), fields) : blankDraft());
  const form = new Form(id, draft, fields);
  form.addEventListener("replied", () => form.reply.kind === "build" && submitted(form));
  form.addEventListener("refused", () => form.wasTried === "build" && notSubmitted(form));
  return forms.set(id, form).get(id);
}

function forget(form) {
  form.close();
  forms.delete(form.id);
  save(form.id, null);
}

function submitted(form) {
  const build = form.reply.answer;
  if (!build) return notSubmitted(form);
  if (form === inView) {
    history.replaceState(null, "", editHref(build)); // Back then shows the form as it was sent.
    location.hash = buildHref(build.id);
  } else tell(`Submitted ${build.name}. `, "Open it", buildHref(build.id));
  forget(form);
}

function notSubmitted(form) {
  const href = form.id ? editHref(form) : "#/new";
  if (form !== inView) tell("The build could not be submitted. ", "See why", href);
}

const tell = (news, link, href) => toast([news, h("a", { href }, link)], { stays: true });

function formView(form, examples, signal, startOver) {
  const [fields, bar, reply] = [h("div.stack"), h("div.bar"), replySlot(form)];

  async function chooseExample({ file, dims }) {
    const found = await fetchInTime(`examples/${file}`, { signal });
    if (!found?.ok) return signal.aborted || toast("The example could not be fetched.");
    // A check is quick for these, though not for every model.
    const suggests = { dims, options: { check: true } };
    form.addFiles("module", [new File([await found.blob()], file)], () => true, suggests);
  }

  function onkeydown({ key, target, repeat, isComposing }) {
    if (key === "Enter" && target.type === "text" && !repeat && !isComposing) form.request("build");
  }

  function draw() {
    const { files, texts, error } = form.draft;
    const isStarted = Object.values(files).flat().length + Object.keys(texts).length > 0;
    const hasModule = files.module.length > 0;
    patch(
      fields,
      heading(
        form.id ? "Edit and build again" : "New build",
        isStarted && button("Start over", startOver, { kind: "quiet" }),
      ),
      filesCard(form, examples, chooseExample),
      hasModule && h("div.columns.even", { onkeydown }, shapesCard(form), optionsCard(form)),
      error && card("Why that build failed", problemView(error)),
    );
    reply.draw();
    drawBar();
  }

  function drawBar() {
    bar.hidden = !form.draft.files.module.length && !form.uploads.progress;
    patch(bar, barView(form));
  }

  function pointAtFault() {
    form.edit(() => Object.assign(form, { search: "", showsEveryRow: true }));
    const place =
      fields.querySelector("[aria-invalid]") ?? fields.querySelector(".problem + * button");
    for (const section of fields.querySelectorAll("details:has([aria-invalid])"))
      section.open = true;
    place?.scrollIntoView({ block: "center" });
    place?.focus();
  }

  const listeners = {
    change: draw,
    progress: drawBar,
    read: () => fields.querySelector("[aria-label=Shapes]").scrollIntoView({ block: "nearest" }),
    refused: pointAtFault,
    replied: () => reply.element.scrollIntoView({ block: "start" }),
  };
  for (const [type, listener] of Object.entries(listeners)) {
    form.addEventListener(type, listener, { signal });
  }
  // The user may be back from their editor.
  addEventListener("focus", () => form.checkDisk(), { signal });
  takeDrops(form, signal);
  inView = form;
  signal.addEventListener("abort", () => inView === form && (inView = null));
  form.settle();
  return [fields, reply.element, bar];
}

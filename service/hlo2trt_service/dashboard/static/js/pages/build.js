// One build: its stages and log while it runs, then its plan, checks and downloads.

import { buildUrl, get, problemOf } from "../api.js";
import { buildHref, isFinished } from "../builds.js";
import { connection } from "../connection.js";
import { h, patch, show } from "../dom.js";
import { every } from "../live.js";
import { details } from "../one_build/details.js";
import { downloadsCard } from "../one_build/downloads.js";
import { follow } from "../one_build/following.js";
import { evictionNotice, goneView, header } from "../one_build/header.js";
import { kernelsCard } from "../one_build/kernels.js";
import { repeatCard } from "../one_build/repeat.js";
import { timeline } from "../one_build/timeline.js";
import { quantizationCard } from "../plan/quantization.js";
import { signatureView } from "../plan/signature.js";
import { planView } from "../plan/view.js";
import { problemView } from "../problems.js";
import { gpuCard } from "../reports/card.js";
import { retriableProblem } from "../retrying.js";
import { card, loading } from "../widgets.js";
import { checksCard } from "../one_build/checks.js";

export function buildPage({ id, query, signal }) {
  const page = h("div.stack", loading("Loading the build…"));
  const [top, failure, warning, stages, about, plan, layers, kernels, signature, results, gpu] =
    Array.from({ length: 11 }, () => h("div.slot"));
  const log = h("pre.log", { role: "log", tabindex: 0, "aria-label": "Log lines" });
  let build, showing;

  function onbuild(fresh) {
    const before = build;
    build = fresh;
    document.title = `${build.name} · ${build.evicted ? "evicted" : build.status} · hlo2trt`;
    drawProgress();
    if (!before) {
      const texts = h("div.columns.even", card("Log", log), repeatCard(build));
      const outcomes = [plan, layers, kernels, signature, results, gpu];
      show(page, top, failure, warning, h("div.columns", stages, about), outcomes, texts);
    }
    const isNews = before?.status !== build.status || before.evicted !== build.evicted;
    if (isNews && isFinished(build)) drawOutcome();
  }

  function drawProgress() {
    patch(top, header(build));
    patch(stages, card("Stages", timeline(build)));
    patch(about, card("Details", details(build)));
  }

  /** Once when the build ends, and once more if its files are evicted. */
  function drawOutcome() {
    showing?.abort();
    showing = new AbortController();
    const whileShown = AbortSignal.any([signal, showing.signal]);
    show(failure, build.error && problemView(build.error), build.evicted && evictionNotice());
    show(kernels, kernelsCard(build, whileShown));
    show(results, checksCard(build), downloadsCard(build));
    show(gpu, gpuCard(build, warning, whileShown));
    for (const slot of [plan, layers, signature]) show(slot);
    if (has("plan.json")) loadPlan(whileShown);
  }

  const has = (name) => build.files.some((file) => file.name === name);

  async function loadPlan(whileShown) {
    show(plan, card("Plan", loading("Loading the plan…")));
    try {
      const found = await get(buildUrl(id, "/plan"), whileShown);
      const remember = (segment) =>
        history.replaceState(null, "", `${buildHref(id)}?segment=${segment}`);
      show(plan, card("Plan", planView(found, Number.parseInt(query.get("segment")), remember)));
      const scales = has("scales.json") && buildUrl(id, "/scales");
      show(layers, quantizationCard(found.quantization, scales));
      show(signature, card("Signature", signatureView(found)));
    } catch (error) {
      const again = () => loadPlan(whileShown);
      show(plan, card("Plan", retriableProblem(problemOf(error), again, whileShown)));
    }
  }

  function onlog(lines) {
    const following = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
    const isBeingRead = !getSelection().isCollapsed && getSelection().containsNode(log, true);
    log.append(lines);
    if (following && !isBeingRead) log.scrollTop = log.scrollHeight;
  }

  function ongone() {
    showing?.abort();
    document.title = build ? `${build.name} · deleted · hlo2trt` : "No such build · hlo2trt";
    show(page, goneView(build));
  }

  // Nothing is known to be running while the service is away, so its times stand still.
  every(signal, 0.5, () => build && top.isConnected && !connection.away && drawProgress());
  const onproblem = (problem) => build || patch(page, problemView(problem));
  follow(id, signal, { onbuild, onlog, ongone, onproblem });
  return page;
}

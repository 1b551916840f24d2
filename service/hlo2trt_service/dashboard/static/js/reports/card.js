// What is known of a build on a GPU: its attached reports, kept up to date, and how to add one.

import { buildUrl, get, problemOf, send, session } from "../api.js";
import { buildHref, hasFailed, ranOn } from "../builds.js";
import { attaching } from "../commands.js";
import { h, patch, show } from "../dom.js";
import { keepingFocus } from "../focus.js";
import * as format from "../format.js";
import { poll } from "../live.js";
import { retriableProblem } from "../retrying.js";
import {
  badge,
  button,
  card,
  confirm,
  copyButton,
  facts,
  folded,
  loading,
  since,
  toast,
} from "../widgets.js";
import { benchmarkView } from "./benchmark.js";
import { verificationView } from "./verification.js";

const KINDS = {
  verify: { title: "Verification", view: verificationView },
  bench: { title: "Benchmark", view: benchmarkView },
};

/** The card, and the warning for the top of the page, which a failed verification fills. */
export function gpuCard(build, warning, signal) {
  const hasBundle = build.files.some((file) => file.name === "manifest.json");
  if (!hasBundle && !build.reports) return null;
  const [standing, list] = [h("div.standing"), h("div.reports")];
  const rows = new Map();
  const element = card("On a GPU", standing, list, hasBundle && commands(build));

  function draw({ reports, elsewhere }) {
    const latest = reports.toReversed();
    const telling = [hasFailed, ...Object.keys(KINDS).map((kind) => (x) => x.kind === kind)];
    const opened = telling.map((is) => latest.find(is));
    for (const report of latest.filter(({ id }) => !rows.has(id))) {
      rows.set(
        report.id,
        reportRow(report, signal, () => refresh()),
      );
      rows.get(report.id).open = opened.includes(report);
    }
    // Rows that stay are not touched, so that focus and scrolling outlast an update.
    const wanted = latest.map(({ id }) => rows.get(id));
    const gone = [...list.children].filter((row) => !wanted.includes(row));
    keepingFocus(list, () => gone.forEach((row) => row.remove()));
    wanted.forEach(
      (row, k) => list.children[k] === row || list.insertBefore(row, list.children[k]),
    );
    patch(standing, standingOf(build, reports, elsewhere));
    patch(warning, failureView([...latest, ...elsewhere].filter(hasFailed), build, reveal));
  }

  function reveal({ id }) {
    rows.get(id).open = true;
    rows.get(id).scrollIntoView();
    rows.get(id).querySelector("summary").focus({ preventScroll: true });
  }

  draw({ reports: build.reports ?? [], elsewhere: [] });
  const refresh = poll(signal, 5, async (turn) =>
    draw(await get(buildUrl(build.id, "/reports"), turn)),
  );
  return element;
}

function standingOf(build, reports, elsewhere) {
  const wasChecked = build.checks.some((check) => check.checked === "engine");
  const wasRun = wasChecked || [...reports, ...elsewhere].some((report) => report.gpu != null);
  const others = [...new Set(elsewhere.map((report) => report.build))];
  return [
    !wasRun && h("p", h("strong", "No engine of this build has been run.")),
    wasChecked && h("p", "Its worker ran its engines on a GPU: see Checks."),
    others.length > 0 &&
      h(
        "p",
        "The same bundle has reports on ",
        others.map((id, k) => [k > 0 && ", ", buildLink(id)]),
        ".",
      ),
  ];
}

const buildLink = (id) => h("a", { href: buildHref(id) }, "build ", h("code", id));

function failureView(failed, build, reveal) {
  if (!failed.length) return null;
  const worst = failed.find((report) => report.gpu != null) ?? failed[0];
  const isOwn = worst.build === build.id;
  const more = failed.length > 1 && ` ${format.number(failed.length)} verifications failed in all.`;
  return h(
    "section.problem",
    { role: "alert" },
    h("header", h("h2", `Verification failed on ${ranOn(worst)}`)),
    h(
      "p.name",
      isOwn ? "This build's bundle" : ["The same bundle, from ", buildLink(worst.build), ","],
      " failed on ",
      worst.gpu == null ? "the simulator, where no engine ran," : [h("bdi", worst.gpu), ","],
      " ",
      since(worst.started_at),
      ".",
      more,
    ),
    isOwn &&
      h(
        "p",
        button("Show the report", () => reveal(worst)),
      ),
  );
}

function commands(build) {
  const row = (command) => {
    const code = h("pre.log", { tabindex: 0, "aria-label": `Command to ${command}` });
    show(code, attaching(command, build));
    return h("div.command", code, copyButton(code));
  };
  const key = session.required && [" They read ", h("code", "HLO2TRT_API_KEY"), "."];
  const unsampled = [
    ["It has no samples to verify. Add ", h("code", "--sample FILE"), ", or build it again with "],
    ["the option ", h("code", "verifiable"), "."],
  ];
  return [
    h("p.note", "On a machine with a GPU, these run it and attach their reports here.", key),
    Object.keys(KINDS).map(row),
    !build.checks.length && h("p.note", unsampled),
  ];
}

function reportRow(attached, signal, afterDeleting) {
  const { title, view } = KINDS[attached.kind] ?? { title: attached.kind, view: () => null };
  const url = buildUrl(attached.build, `/reports/${attached.id}`);
  const body = h("div.stack", loading("Loading the report…"));

  async function load() {
    try {
      const report = await get(url, signal);
      const file = { href: url, download: `${attached.kind}-${attached.id}.json` };
      const actions = [
        h("a.button.quiet", file, "Download as JSON"),
        button("Delete this report", remove, { kind: "quiet" }),
      ];
      const notes = report.notes.map((note) => h("p.note.name", note));
      show(body, about(report), notes, view(report), h("div.actions", actions));
    } catch (error) {
      show(body, retriableProblem(problemOf(error), load, signal));
    }
  }

  async function remove() {
    const consequence = "The build will no longer show what it found.";
    if (!(await confirm("Delete this report?", consequence, "Delete"))) return;
    await send("DELETE", url).catch((error) => toast(problemOf(error).detail));
    afterDeleting();
  }

  const summary = h(
    "span.report-title",
    h("strong", title),
    attached.verdict && badge(attached.verdict),
    attached.gpu == null
      ? h("span.badge.warn", "simulator: no engine ran")
      : h("span.name", attached.gpu),
    h("time.dim", { datetime: attached.started_at }, format.moment(attached.started_at)),
  );
  return folded(summary, () => {
    load();
    return body;
  });
}

function about({ gpu, versions }) {
  const hardware = gpu && [
    `SM ${gpu.compute_capability}`,
    format.bytes(gpu.memory_bytes),
    `driver for CUDA ${gpu.cuda_version}`,
  ];
  return facts({
    GPU: gpu && [h("span.name", gpu.name), " ", h("span.dim", hardware.join(" · "))],
    Versions: Object.entries(versions)
      .map((pair) => pair.join(" "))
      .join(" · "),
  });
}

// Where a build's time is estimated to go, by source line, and advice on it.

import { buildUrl, get, problemOf } from "../api.js";
import { h, show } from "../dom.js";
import * as format from "../format.js";
import { batches } from "../plan/inspector.js";
import { retriableProblem } from "../retrying.js";
import { card, empty, filterInput, folded, loading, table } from "../widgets.js";

const LINES_AT_ONCE = 12;
const KINDS = {
  matmul: "Matrix product",
  convolution: "Convolution",
  attention: "Fused attention",
  general: "Other arithmetic",
  move: "Cast, transpose or copy",
  host_copy: "Copy to the host",
};

export function kernelsCard(build, signal) {
  if (build.status !== "succeeded" || build.evicted) return null;
  const isClassic = build.target.backend === "tensorrt";
  if (isClassic || !build.files.some((file) => file.name === "kernels.json")) {
    const why = isClassic
      ? "Only TensorRT for RTX lists its kernels."
      : build.options.record_kernels === false
        ? "The option record_kernels was turned off."
        : "If an earlier release made this build, retry it to record them.";
    return card("Kernels", empty("No kernels were recorded", h("p", why)));
  }
  const body = h("div.stack", loading("Loading the kernels…"));
  const choice = h("select", { "aria-label": "GPU", hidden: true, onchange: load });
  const entries = (build.entries ?? []).map((name) => h("option", { value: name }, name));
  const entry = h("select", { "aria-label": "Entry", hidden: entries.length < 2, onchange: load });
  show(entry, entries);
  const query = () =>
    String(
      new URLSearchParams(
        Object.entries({ gpu: choice.value, entry: entry.value }).filter(([, value]) => value),
      ),
    );

  async function load() {
    const asked = query();
    try {
      const [report, gpus] = await Promise.all([
        get(buildUrl(build.id, `/kernels?${asked}`), signal),
        !choice.value && get("v1/gpus", signal),
      ]);
      if (asked !== query()) return; // A later choice is on its way.
      if (gpus) show(choice, gpus.map(gpuOption));
      Object.assign(choice, { value: report.estimate.gpu.name, hidden: false });
      show(body, reportView(report));
    } catch (error) {
      show(body, retriableProblem(problemOf(error), load, signal));
    }
  }

  load();
  return card("Kernels", h("div.corner", entry, choice), body);
}

const gpuOption = (gpu) => h("option", { value: gpu.name }, gpu.title);

function reportView({ totals, kernels, advice, caveats, estimate }) {
  const notes = h("p.note", [estimate.basis, ...caveats].join(" "));
  if (!kernels.length) return [empty("It launches no TensorRT kernels"), notes];
  const kinds = Object.keys(KINDS).filter((kind) => kernels.some((each) => each.kind === kind));
  const chosen = (indices) => indices.map((index) => kernels[index]);
  const share = (seconds) => format.percent(seconds / (estimate.seconds || 1));
  const longest = estimate.lines[0].seconds || 1;

  function lineRow({ source, seconds, seconds_by_kind: parts, kernels: indices }) {
    const present = kinds.filter((kind) => kind in parts);
    const said = (kind) => `${KINDS[kind]}: ${format.brief(parts[kind])}`;
    const piece = (kind) =>
      h("span", {
        class: `kind-${kind}`,
        title: said(kind),
        style: { width: `${(parts[kind] / longest) * 100}%` },
      });
    const picture = { role: "img", "aria-label": present.map(said).join(", ") };
    const title = h(
      "span.line-time",
      sourceView(source),
      h("span.stacked", picture, present.map(piece)),
      h("span.whole", format.brief(seconds)),
      h("span.dim", share(seconds)),
    );
    return folded(title, () => kernelTable(chosen(indices)));
  }

  function adviceRow({ message, kernels: indices }) {
    const seconds = format.sum(chosen(indices).map((kernel) => kernel.estimated_seconds));
    return h("p.tip", message, " ", h("span.dim.whole", `${share(seconds)} of the estimate`));
  }

  const lines = h("div", batches(estimate.lines, LINES_AT_ONCE, lineRow));
  const filter = filterInput(estimate.lines, {
    label: "Filter lines",
    placeholder: "Filter by kernel or “line 20”",
    textOf: (line) => String(chosen(line.kernels).map(({ name, kind }) => [name, KINDS[kind]])),
    placeOf: (line) => line.source,
    onfound: (found) =>
      show(
        lines,
        found.length ? batches(found, LINES_AT_ONCE, lineRow) : h("p.note", "None matches."),
      ),
  });
  const total = format.brief(estimate.seconds);
  const tips = [h("h3", "Advice"), batches(advice, 6, adviceRow)];
  const figures = [
    format.count(totals.kernels, "kernel"),
    `${format.bytes(totals.bytes)} moved`,
    format.flops(totals.flops),
    format.count(totals.fused_attentions, "fused attention"),
    format.count(totals.f32_products, "f32 product"),
    format.count(totals.host_copies, "copy to the host", "copies to the host"),
  ];
  return [
    h(
      "div",
      h("p", h("strong.estimate", total), ` estimated on the ${estimate.gpu.title}`),
      h("p.dim", figures.join(" · ")),
    ),
    h(
      "section.lines",
      { "aria-label": "Estimated time by source line" },
      h(
        "p.legend",
        kinds.map((kind) => h("span", { class: `kind-${kind}` }, KINDS[kind])),
      ),
      estimate.lines.length > LINES_AT_ONCE && filter,
      lines,
    ),
    advice.length > 0 && h("section", { "aria-label": "Advice" }, tips),
    notes,
  ];
}

export function sourceView(source) {
  const place = format.place(source);
  return h("code.name", { title: place || null }, place.split(/[/\\]/).at(-1) || "no source line");
}

function kernelTable(kernels) {
  const row = (kernel) => [
    h(
      "div",
      [KINDS[kernel.kind], kernel.operand_type].filter(Boolean).join(", "),
      kernel.in_loop && h("span.dim", " in a loop"),
      h("div", h("code.dim.name", kernel.name)),
    ),
    h("code", `${kernel.reads.join(", ")} → ${kernel.writes.join(", ")}`),
    h("span.whole", kernel.bytes == null ? "unknown" : format.bytes(kernel.bytes)),
    h("span.whole", format.flops(kernel.flops)),
    h("span.whole", format.brief(kernel.estimated_seconds)),
  ];
  const titles = ["Kernel", "Reads and writes", "Bytes", "Arithmetic", "Estimate"];
  return h("div.scroll.unrolled", { tabindex: 0 }, table(titles, kernels.map(row)));
}

// The files that can be had of a build.

import { buildUrl } from "../api.js";
import { isOneEngine } from "../builds.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { badge, card } from "../widgets.js";

export function downloadsCard(build) {
  if (build.evicted) return null;
  const row = (label, path, note, size) =>
    h(
      "li",
      h("a", { href: buildUrl(build.id, path), download: "" }, label),
      h("span.dim.grow.name", note),
      size != null && h("span.dim", format.bytes(size)),
    );
  const sizes = new Map(build.files.map((file) => [file.name, file.bytes]));
  const samples = [...sizes.keys()].flatMap((name) => name.match(/^sample-(\d+)\.npz$/)?.[1] ?? []);
  const nameOfSample = (k) => build.file_names?.[build.samples[k]];
  const engineBytes = build.files.find((file) => file.name.endsWith(".engine"))?.bytes;
  const built = sizes.has("manifest.json");
  const warning =
    built &&
    build.status === "failed" &&
    h("p.note", badge("failed"), " These files failed their check, and were kept as you asked.");
  const outputsRow = (k) =>
    row(
      `Outputs of sample ${k}`,
      `/samples/${k}/outputs`,
      nameOfSample(k) ? `.npz, for ${nameOfSample(k)}` : ".npz",
      sizes.get(`sample-${k}.npz`),
    );
  const rows = [
    built && isOneEngine(build) && row("Engine", "/engine", "for TensorRT's runtime", engineBytes),
    built && row("Bundle", "/bundle", "the manifest and all that it names"),
    built &&
      isOneEngine(build) &&
      build.target.backend === "tensorrt" &&
      !build.options.strip_weights &&
      row("Triton repository", "/triton", "batches requests where the shapes allow it"),
    built && row("Manifest", "/manifest", "JSON", sizes.get("manifest.json")),
    sizes.has("plan.json") && row("Plan", "/plan", "JSON", sizes.get("plan.json")),
    sizes.has("kernels.json") && row("Kernels", "/kernels", "JSON"),
    sizes.has("scales.json") &&
      row("Scales", "/scales", "stand in for calibration", sizes.get("scales.json")),
    ...build.samples.map((_, k) =>
      row(`Sample ${k}`, `/samples/${k}`, `${nameOfSample(k) ?? ".npz"}, as it was sent`),
    ),
    ...samples.sort((a, b) => a - b).map(outputsRow),
  ].filter(Boolean);
  return rows.length > 0 && card("Downloads", warning, h("ul.rows", rows));
}

// What quantization did: the layers by type, and a table of them that sorts by their errors.

import { h, patch } from "../dom.js";
import * as format from "../format.js";
import { card, empty, meter } from "../widgets.js";

const ERRORS = { weight_error: "Weight error", added_error: "Added error" };
const NOTES = {
  weight_error: "Weight error is the norm of the weights' error over that of the weights.",
  added_error: "Added error is the outputs' relative error if only that layer is quantized.",
};

/** `scalesUrl` is given if the build has saved scales. */
export function quantizationCard(found, scalesUrl) {
  if (!found) return null;
  const { layers, calibration_calls: calls } = found;
  if (!layers.length) {
    const why = h("p", "The module has no product or convolution by a constant.");
    return card("Quantization", empty("Nothing was quantized", why));
  }
  // Weights that are used again, as by another entry, count once.
  const distinct = [...new Map(layers.map((x) => [`${x.name} ${x.weights}`, x])).values()];
  const quantized = distinct.filter((layer) => layer.weights);
  const measured = Object.keys(ERRORS).filter((key) => layers.some((layer) => layer[key] != null));
  return card(
    "Quantization",
    scalesUrl &&
      h("div.corner", h("a.button", { href: scalesUrl, download: "" }, "Download scales")),
    h(
      "p.chips",
      h(
        "span",
        `Quantized ${format.number(quantized.length)} of ${format.count(distinct.length, "layer")}.`,
      ),
      [...Map.groupBy(quantized, types)].map(([name, alike]) =>
        h("span.chip.accent", `${name} ×${format.number(alike.length)}`),
      ),
      calls > 0 && h("span.dim", `Calibrated on ${format.count(calls, "set")} of inputs.`),
    ),
    layerTable(layers, measured),
    measured.length > 0 && h("p.note", measured.map((key) => NOTES[key]).join(" ")),
  );
}

function types({ weights, activations }) {
  if (!activations) return `${weights} weights`;
  return `${weights} weights and ${activations === weights ? "" : `${activations} `}activations`;
}

function layerTable(layers, measured) {
  const head = h("tr");
  const body = h("tbody");
  const most = (key) => layers.reduce((peak, layer) => Math.max(peak, layer[key] ?? 0), 0);
  const peaks = Object.fromEntries(measured.map((key) => [key, most(key) || 1]));
  const rows = new Map(layers.map((layer) => [layer, row(layer, peaks)]));

  /** By the largest error of that kind, or with no `key` in run order. */
  function sort(key) {
    const title = (text, own) =>
      h(
        "th",
        { scope: "col", "aria-sort": own === key && (key ? "descending" : "ascending") },
        h("button.sort", { type: "button", onclick: () => sort(own) }, text),
      );
    const errors = measured.map((each) => title(ERRORS[each], each));
    patch(head, title("Layer"), h("th", { scope: "col" }, "Types"), errors);
    const sorted = layers.toSorted((a, b) => (b[key] ?? -1) - (a[key] ?? -1));
    body.replaceChildren(...sorted.map((layer) => rows.get(layer)));
  }

  sort(measured.find((key) => key === "added_error"));
  return h("div.scroll", { tabindex: 0 }, h("table.layers", h("thead", head), body));
}

function row(layer, peaks) {
  const place = format.place(layer.source);
  const about = [
    `${layer.op} [${layer.shape.join(", ")}]`,
    place.split(/[/\\]/).at(-1),
    layer.entry && `in ${layer.entry}`,
  ];
  const error = ([key, peak]) =>
    h(
      "td.error",
      { "data-title": ERRORS[key] },
      layer[key] != null && [
        layer[key].toExponential(1),
        meter(layer[key] / peak, `${format.percent(layer[key] / peak)} of the largest`),
      ],
    );
  return h(
    "tr",
    h("td", h("code.name", layer.name), h("p.note.name", { title: place || null }, joined(about))),
    h("td", layer.weights ? stored(layer) : kept(layer)),
    Object.entries(peaks).map(error),
  );
}

const joined = (parts) => parts.filter(Boolean).join(" · ");

const stored = (layer) => [
  types(layer),
  h(
    "p.note",
    joined([layer.block_size && `blocks of ${layer.block_size}`, layer.smoothed && "smoothed"]),
  ),
];

const kept = (layer) => [
  layer.kept_for_accuracy
    ? h("span.badge.warn", "Kept in half precision")
    : h("span.badge", "Not quantized"),
  h("p.note.name", layer.kept_because),
];

// Numbers, times, types and places as people read them.

import { now } from "./clock.js";

export const BACKENDS = { tensorrt: "TensorRT", xla: "XLA" };

export const number = (value) => value.toLocaleString("en");
export const count = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;
export const percent = (share) => `${Math.round(share * 100)}%`;
export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
export const sum = (values) => values.reduce((total, value) => total + value, 0);

export function bytes(given) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(Number(given), 1)) / 10), units.length - 1);
  const value = Number(given) / 1024 ** power;
  return `${Number(value.toFixed(value < 100 ? 1 : 0))} ${units[power]}`;
}

export function duration(seconds) {
  const whole = Math.round(seconds);
  if (seconds < 0.9995) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  if (whole < 60) return `${seconds.toFixed(1)} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

/** To three figures, in the largest unit that it fills; each is 1000 of the one before. */
function scaled(value, units) {
  const power = Math.min(Math.floor(Math.log10(Math.max(value, 1)) / 3), units.length - 1);
  return `${Number((value / 1000 ** power).toPrecision(3))} ${units[power]}`;
}

/** A time as short as a kernel's. */
export const brief = (seconds) => scaled(Number(seconds) * 1e9, ["ns", "µs", "ms", "s"]);
export const flops = (given) => scaled(Number(given), ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"]);

/** An infinite error arrives as the string "Infinity". */
export const error = (given) =>
  given == null ? "" : Number.isFinite(Number(given)) ? Number(given).toExponential(1) : "infinite";
export const cosine = (given) => (given == null ? "" : Number(given).toFixed(6));
export const agreement = ({ top_k: k, top_k_agreement: share }) =>
  share == null ? "" : `${percent(Number(share))} of top ${k}`;

/** From one timestamp to another, or to now by the service's clock. */
export const secondsBetween = (start, end) =>
  Math.max((end ? Date.parse(end) : now()) - Date.parse(start), 0) / 1000;

/** How old something is, to the second. */
export function age(timestamp) {
  const seconds = Math.round(secondsBetween(timestamp));
  return seconds < 60 ? `${seconds} s` : duration(seconds);
}

export function ago(timestamp) {
  const minutes = Math.floor(secondsBetween(timestamp) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return `${Math.floor(minutes / (24 * 60))} days ago`;
}

export const clock = (at) => new Date(at).toLocaleTimeString([], { timeStyle: "short" });
export const moment = (at) =>
  new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

const dtype = (name) =>
  name
    .replace(/^(b?)float/, "$1f")
    .replace(/^(u?)int/, "$1i")
    .replace(/^complex/, "c");

export const tensorType = (spec) =>
  `${dtype(spec.dtype)}[${spec.shape.map((size) => size ?? "?").join(", ")}]`;

/** Nothing for a static shape, which is its own bound. */
export const tensorBound = (spec) =>
  spec.shape.some((size) => typeof size === "string") ? `≤ [${spec.max_shape.join(", ")}]` : "";

export const place = ({ file, line, column }) => [file, line, column].filter(Boolean).join(":");

export function target({
  backend,
  version,
  gpu,
  compute_capabilities: capabilities = [],
  ...rest
}) {
  const why = rest.narrowed_by ? ` only, as it holds ${rest.narrowed_by.join(" and ")}` : "";
  const name = backend === "tensorrt-rtx" ? "TensorRT for RTX" : "TensorRT";
  const hardware = gpu ?? (capabilities.length ? `SM ${capabilities.join(", ")}${why}` : "");
  return { name: `${name} ${version}`, hardware };
}

// How a value is typed into a field, and back. `read` gives undefined for the default, and throws
// the reason if it cannot read the text. A checkbox's text is "on" or "".

import { parse } from "../api.js";
import { literal } from "../commands.js";

export const isObject = (given) =>
  typeof given === "object" && given !== null && !Array.isArray(given);
const listed = (text) => text.split(",").flatMap((item) => item.trim() || []);
const commas = (items) => items.join(", ");
const pairs = (object) => commas(Object.entries(object).map((pair) => pair.join("=")));

export function checkbox(initial, on = true, off = false) {
  const value = (text) => (text ? on : off);
  return {
    kind: "checkbox",
    read: (text) => (value(text) === initial ? undefined : value(text)),
    write: (given = initial) => (given === on ? "on" : ""),
  };
}

/** `blank` is what the choice of none is called. */
export const menu = (choices, initial, blank) => ({
  kind: "menu",
  choices: [...(blank ? [["", blank]] : []), ...choices.map((each) => [`${each}`, `${each}`])],
  read: (text) => choices.find((each) => `${each}` === text && each !== initial),
  write: (given = initial) => `${given ?? ""}`,
});

const typed = (placeholder, read, write) => ({
  kind: "text",
  placeholder,
  read: (text) => (text.trim() ? read(text.trim()) : undefined),
  write: (given) => (given === undefined ? "" : write(given)),
});

export const OTHER_OPTIONS = {
  ...typed('{"entry": "forward"}', readObject, literal),
  kind: "lines",
};
export const LABELS = typed("team=vision, release=12", readLabels, (labels) =>
  Object.values(labels).some((value) => /,|^\s|\s$/.test(value)) ? literal(labels) : pairs(labels),
);

/** Handier than what their types would get. */
const HANDIER = {
  activations: () => checkbox("fp32", "half", "fp32"),
  quantize: (schema) => menu(schema.anyOf[0].enum, null, "no"),
  block_size: () => menu([16, 32, 64, 128], null, "default"),
  input_names: () => typed("ids, mask", readNames, writeNames),
  output_names: () => typed("out0=logits", readNames, writeNames),
  entries: () => typed("prefill, decode:length=1", readEntries, literal),
  thresholds: () =>
    typed("out0:min_cosine=0.999, max_abs_error=0.1", readThresholds, writeThresholds),
};

/** For an option, from its JSON Schema. */
export function notationOf(name, schema) {
  if (HANDIER[name]) return HANDIER[name](schema);
  const shape = schema.anyOf?.[0] ?? schema;
  const [example] = schema.examples ?? [];
  if (shape.type === "boolean") return checkbox(schema.default);
  if (shape.enum) return menu(shape.enum, schema.default);
  if (["integer", "number"].includes(shape.type)) {
    return typed(schema.default, (text) => readNumber(text, shape), String);
  }
  if (shape.type === "string") return typed(example, String, String);
  if (shape.items?.type === "string") return typed(example && commas(example), listed, commas);
  if (shape.items?.type === "integer") return typed(commas(example), wholeNumbers, commas);
  return typed(example && literal(example), readJson, literal);
}

function readNumber(text, { type, minimum = -Infinity, maximum = Infinity }) {
  const number = Number(text);
  if (!Number.isFinite(number)) throw new Error("Write a number, such as 8 or 0.5.");
  if (type === "integer" && !Number.isInteger(number)) throw new Error("Write a whole number.");
  if (number < minimum) throw new Error(`It must be at least ${minimum}.`);
  if (number > maximum) throw new Error(`It must be at most ${maximum}.`);
  return number;
}

export function wholeNumbers(text) {
  if (!listed(text).length || !listed(text).every((item) => /^-?\d+$/.test(item))) {
    throw new Error("Write whole numbers, with commas between.");
  }
  return listed(text).map(BigInt);
}

function readJson(text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`This is not JSON yet. ${error.message}`);
  }
}

function readObject(text) {
  const given = readJson(text);
  if (!isObject(given)) throw new Error("Write a JSON object.");
  return given;
}

/** As on the command line. */
function readEntries(text) {
  if (text[0] === "{") return readObject(text);
  const entries = new Map();
  for (const item of listed(text)) {
    const [, name, dim, bounds] = item.match(/^([^:=]+)(?::(\w+)=(.+))?$/) ?? [];
    if (!name) throw new Error("Write them as prefill:length=1:64:512, decode:length=1.");
    const before = entries.get(name) ?? {};
    entries.set(name, dim ? { dims: { ...before.dims, [dim]: bounds } } : before);
  }
  return Object.fromEntries(entries);
}

function readNames(text) {
  const items = listed(text).map((item) => item.split("=").map((word) => word.trim()));
  if (items.every((item) => item.length === 1)) return items.flat();
  if (items.every((item) => item.length === 2)) return Object.fromEntries(items);
  throw new Error("Write a name for each, or pairs such as in0=ids.");
}

function writeNames(names) {
  return Array.isArray(names) ? commas(names) : pairs(names);
}

function readThresholds(text) {
  const limits = new Map();
  for (const item of listed(text)) {
    const [, output = "*", name, limit] = item.match(/^(?:([\w.*]+):)?(\w+)\s*=\s*(.+)$/) ?? [];
    if (!Number.isFinite(Number(limit))) throw new Error("Write them as out0:min_cosine=0.999.");
    limits.set(output, { ...limits.get(output), [name]: Number(limit) });
  }
  return Object.fromEntries(limits);
}

function writeThresholds(thresholds) {
  return commas(
    Object.entries(thresholds).flatMap(([output, limits]) =>
      Object.entries(limits).map((pair) => `${output}:${pair.join("=")}`.replace(/^\*:/, "")),
    ),
  );
}

function readLabels(text) {
  if (text[0] === "{") return readObject(text);
  return Object.fromEntries(
    listed(text).map((pair) => {
      const found = pair.match(/^([\w./-]{1,63})\s*=\s*(.*)$/);
      if (!found) throw new Error("Write labels as key=value, with commas between them.");
      return found.slice(1);
    }),
  );
}

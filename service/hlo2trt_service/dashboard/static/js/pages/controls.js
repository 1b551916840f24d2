// A form control for a value of any JSON Schema. Its `read` gives undefined while it is untouched.

import { parse } from "../api.js";
import { literal } from "../commands.js";
import { h } from "../dom.js";

export function controlFor(schema) {
  const { type, enum: choices, items, minimum, maximum } = schema.anyOf?.[0] ?? schema;
  const [example] = schema.examples ?? [];
  if (type === "boolean") return checkbox(schema.default, true, false);
  if (choices) return select(choices, schema.default);
  if (type === "integer" || type === "number") {
    const step = type === "integer" ? 1 : "any";
    const placeholder = schema.default;
    const input = h("input", { type: "number", min: minimum, max: maximum, step, placeholder });
    return { input, read: () => (input.value ? input.valueAsNumber : undefined) };
  }
  if (type === "string") return typedIn(example, (text) => text);
  if (items?.type === "string") return typedIn(example?.join(", "), listed);
  if (items?.type === "integer") return typedIn(example?.join(", "), wholeNumbers);
  return typedIn(example && literal(example), parse);
}

export function checkbox(initial, on, off) {
  const input = h("input", { type: "checkbox", checked: initial === on });
  const value = () => (input.checked ? on : off);
  return { input, read: () => (value() === initial ? undefined : value()) };
}

export function select(choices, initial, blank = "") {
  const offered = choices.includes(initial) ? choices : ["", ...choices];
  const input = h(
    "select",
    offered.map((value) => h("option", { value, selected: value === initial }, value || blank)),
  );
  const chosen = () => offered[input.selectedIndex];
  return { input, read: () => (chosen() && chosen() !== initial ? chosen() : undefined) };
}

/** The field is invalid, with the reason, while `reader` throws on its text. */
export function typedIn(placeholder, reader, tag = "input") {
  const input = h(tag, { placeholder, spellcheck: "false", oninput: () => read() });

  function read() {
    input.setCustomValidity("");
    try {
      return input.value.trim() ? reader(input.value.trim()) : undefined;
    } catch (error) {
      input.setCustomValidity(error.message);
    }
  }

  return { input, read };
}

export const listed = (text) => text.split(",").flatMap((item) => item.trim() || []);

function wholeNumbers(text) {
  const numbers = listed(text).map(Number);
  if (!numbers.every(Number.isInteger))
    throw new Error("Write whole numbers, with commas between.");
  return numbers;
}

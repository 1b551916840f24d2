// One field of the form, with what is wrong with it written underneath.

import { h } from "../../dom.js";

/** Marks a control as the place of a fault, which the form can then take the focus to. */
export const faulty = (fault) => ({
  "aria-invalid": fault ? "true" : null,
  "aria-description": fault || null,
});
export const faultView = (fault) => fault && h("p.fault", fault);

export function fieldView(form, field) {
  const { name, title, about, notation, fault, note } = field;
  const input = control(form, field);
  const label =
    notation.kind === "checkbox" ? h("label.check", input, title) : h("label.field", title, input);
  return h(
    "div.setting",
    { "data-key": name, title: about },
    label,
    faultView(fault),
    note && h("p.note", note),
  );
}

function control(form, { name, notation, text, fault, applies }) {
  const { kind, choices, placeholder } = notation;
  const textOf = (target) => (kind === "checkbox" ? (target.checked ? "on" : "") : target.value);
  const take = (target) => (draft) => (draft.texts[name] = textOf(target));
  const shared = {
    ...faulty(fault),
    disabled: !applies,
    oninput: ({ target }) => form.edit(take(target)),
    // A field also says this as it is removed, in the middle of a drawing.
    onchange: () => queueMicrotask(() => form.settle()),
  };
  if (kind === "checkbox") {
    return h("input", { ...shared, type: "checkbox", held: { checked: Boolean(text) } });
  }
  const held = { value: text };
  if (kind === "menu") {
    const offered = choices.map(([value, label]) => h("option", { value }, label));
    return h("select", { ...shared, held }, offered);
  }
  return h(kind === "lines" ? "textarea" : "input", {
    ...shared,
    held,
    placeholder,
    spellcheck: "false",
    autocapitalize: "off",
  });
}

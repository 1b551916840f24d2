// The module's inputs, and the fields for the bounds that they need.

import { h } from "../../dom.js";
import * as format from "../../format.js";
import { problemView } from "../../problems.js";
import { button, card, empty, loading } from "../../widgets.js";
import { POINTS, titleOf } from "../bounds.js";
import { faultView, faulty } from "./field.js";
import { chooseAgain } from "./files.js";

/** More inputs than the first get a search, which lists no more than the second. */
const [FEW, MOST_LISTED] = [12, 50];

export function shapesCard(form) {
  const { reading, inputs } = form;
  const problem = form.isCurrent(reading) && reading.problem;
  const again = button("Read it again", () => form.readAgain());
  const { module, weights } = form.draft.files;
  if (problem) {
    const other = module.length === 1 && anew(form, "module", module[0]);
    return card("Shapes", problemView(problem), h("div.actions", other, again));
  }
  if (inputs) return card("Shapes", boundsView(form));
  if (form.uploads.progress) return card("Shapes", loading("Waiting for the upload…"));
  if (reading?.isPending) return card("Shapes", loading("Reading the module…"));
  const blocked = [...module, ...weights].find((file) => file.fault);
  const why = blocked && h("p.name", `${blocked.name ?? "The weights"}: ${blocked.fault}`);
  const role = module.includes(blocked) ? "module" : "weights";
  const remedy = blocked && !blocked.disk ? anew(form, role, blocked) : again;
  return card("Shapes", empty("The module has not been read", why), h("div.actions", remedy));
}

const anew = (form, role, file) =>
  chooseAgain(form, role, file, { "aria-label": `Choose the ${role} again` });

function described(input) {
  const shape = input.shape.map((size, axis) => size ?? input.dim_names[axis]);
  return `${titleOf(input)}: ${format.tensorType({ ...input, shape })}`;
}

function boundsView(form) {
  const { axes, values } = form.derived.bounds;
  const isLong = form.inputs.length > FEW;
  const words = isLong ? form.search.toLowerCase().split(/\s+/) : [];
  const isFound = (input) => words.every((word) => described(input).toLowerCase().includes(word));
  const found = form.inputs.filter(isFound);
  const advice = axes.length
    ? "An engine takes any size from smallest to largest, and is tuned for the usual one."
    : !values.length && "Every shape is fixed, so no bounds are needed.";
  const sharing = axes.some((row) => !row.isDeclared) && " Give axes of equal size the same name.";
  const rows = [
    ...values.filter((row) => isFound(row.input)),
    ...axes.filter((row) => row.uses.some((use) => isFound(use.input))),
  ];
  const shown = form.showsEveryRow ? rows : rows.slice(0, MOST_LISTED);
  const showAll = () => form.edit(() => (form.showsEveryRow = true));
  return h(
    "div.bounds",
    isLong
      ? searchedList(form, found)
      : h(
          "p.chips",
          found.map((x) => h("code.chip", described(x))),
        ),
    advice && h("p.note", advice, sharing),
    namingButtons(form, axes),
    h(
      "div.dimensions",
      { class: rows.length > FEW && "scroll" },
      shown.map((row) => (row.uses ? axisRow : valuesRow)(form, row)),
      shown.length < rows.length && button(`Show all ${format.number(rows.length)}`, showAll),
    ),
  );
}

function searchedList(form, found) {
  const total = format.count(form.inputs.length, "input");
  const more = found.length - MOST_LISTED;
  return h(
    "div.inputs-list",
    h("input", {
      type: "search",
      "aria-label": "Search the inputs",
      placeholder: `Search ${total}`,
      held: { value: form.search },
      oninput: ({ target }) => form.edit(() => (form.search = target.value)),
    }),
    h(
      "ul",
      { tabindex: 0, "aria-label": "Inputs" },
      found.slice(0, MOST_LISTED).map((input) => h("li", h("code", described(input)))),
      more > 0 && h("li.dim", `Search to see the other ${format.number(more)}.`),
    ),
    form.search && h("p.note", { role: "status" }, `${format.number(found.length)} of ${total}`),
  );
}

/** Many inputs usually share an axis, such as their batch. */
function namingButtons(form, axes) {
  const unnamed = axes.filter((row) => !row.isDeclared);
  const buttons = [...Map.groupBy(unnamed, (row) => row.uses[0].axis)]
    .filter(([, rows]) => rows.length > 2 && rows.some((row) => row.name !== rows[0].name))
    .map(([axis, rows]) => {
      const nameAll = (draft) => rows.forEach((row) => (draft.names[row.key] = rows[0].name));
      const text = `Give axis ${axis} of ${rows.length} inputs one name`;
      return button(text, () => form.edit(nameAll), { kind: "toggle" });
    });
  return buttons.length > 0 && h("div.filters", buttons);
}

function axisRow(form, row) {
  const places = row.uses.map((use) => `${titleOf(use.input)} axis ${use.axis}`);
  const where =
    places.length > 3 ? [places[0], `${places.length - 1} more`].join(" and ") : places.join(", ");
  // An axis that lends its name keeps it, even if its input is then called something else.
  const rename = (name) => (draft) => {
    const lenders = form.derived.bounds.axes.filter((x) => x.name === name && !x.isDeclared);
    for (const { key } of [row, ...lenders]) draft.names[key] = name;
  };
  const name = h("input", {
    ...faulty(row.nameFault),
    "aria-label": `Name of ${row.initial}`,
    readonly: row.isDeclared,
    spellcheck: "false",
    autocapitalize: "off",
    held: { value: row.name },
    oninput: ({ target }) => form.edit(rename(target.value)),
  });
  return h(
    "div.dimension",
    { "data-key": row.key },
    h("label.field", h("span.name", where), name),
    row.follows
      ? h("p.note.linked", `Shares the bounds of ${row.name}.`)
      : rangeFields(form, row, row.initial, "numeric"),
    faultView(row.nameFault),
  );
}

function valuesRow(form, row) {
  const { input } = row;
  const several = input.shape.some((size) => size > 1);
  return h(
    "div.dimension.values",
    { "data-key": row.key },
    h(
      "p",
      h("strong.name", `The values of ${titleOf(input)} decide a shape. `),
      "Bound them (value_bounds), or the ops that use them cannot go into an engine.",
      several && " Give one number for all its elements, or one for each, with commas between.",
    ),
    rangeFields(form, row, `value of ${titleOf(input)}`, "text"),
  );
}

function rangeFields(form, row, what, inputmode) {
  const { keys, answer, texts, fault, excuse, exempt, range } = row;
  const shown = fault && (form.wasTried || !fault.isOmission) ? fault : null;
  const take = (point, text) => (draft) => {
    for (const key of keys) draft.ranges[key] = { ...answer, [point]: text };
  };
  const assumed = { min: "1", opt: texts.max };
  const field = ([point, label]) =>
    h(
      "label.field",
      label,
      h("input", {
        ...faulty(shown?.point === point && shown.message),
        "aria-label": `${label} ${what}`,
        inputmode,
        placeholder: assumed[point],
        held: { value: texts[point] },
        oninput: ({ target }) => form.edit(take(point, target.value)),
      }),
    );
  return [
    h("div.sizes", Object.entries(POINTS).map(field)),
    faultView(shown?.message),
    range &&
      exempt.length > 0 &&
      h("p.note.wide", `Entries with bounds of their own do not use these: ${exempt.join(", ")}.`),
    excuse && !range && !fault && h("p.note.wide", `It may stay empty if ${excuse}.`),
  ];
}

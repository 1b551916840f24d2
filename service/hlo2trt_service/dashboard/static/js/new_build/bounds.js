// The bounds that a module's inputs need, the user's answers, and the options that those become.
// An answer is kept under its argument's position, which neither weights nor new names change.

import * as format from "../format.js";
import { isObject, wholeNumbers } from "./notations.js";

export const POINTS = { min: "Smallest", opt: "Usual", max: "Largest" };
const LARGEST_SIZE = 2n ** 31n - 1n;

export const titleOf = ({ entry, name }) => (entry ? `${entry}/${name}` : name);
const asName = (text) => text.replace(/\W/g, "_").replace(/^\d/, "_$&").slice(-60);
/** Typed options may hold anything. */
const own = (object, key) => (isObject(object) && Object.hasOwn(object, key) ? object[key] : null);
const entriesOf = ({ entries }) =>
  Array.isArray(entries) ? Object.fromEntries(entries.map((name) => [name, {}])) : entries;
const scopesOf = (typed, entry) => [own(entriesOf(typed), entry), typed];
const typedFor = (typed, option, { entry, name }) =>
  scopesOf(typed, entry)
    .map((scope) => own(own(scope, option), name))
    .find(Boolean);

/** The main function goes by its `module`'s name, so it keeps its answers as entries are added. */
export function keyed(inputs, module) {
  const isTaken = inputs.some(({ entry }) => entry === module);
  const ownerOf = ({ entry }) => (!entry || (entry === "main" && !isTaken) ? module : entry);
  return [...Map.groupBy(inputs, ownerOf)].flatMap(([entry, within]) =>
    within.map((input, index) => ({
      ...input,
      key: `${entry}/${input.position ?? index} ${format.tensorType(input)}`,
    })),
  );
}

/**
 * A row for each declared dimension and unnamed axis, and for each input whose values decide a
 * shape. A row's `keys` are where its answers go; an axis that `follows` shares another's.
 * With an `excuse` it may stay empty, and the service says so if it needed an answer after all.
 * `exempt` are the entries whose own bounds take the place of its answer.
 */
export function readBounds(inputs, { names, ranges }, typed, suggested = {}) {
  const axes = axisRows(inputs, names, typed);
  const scopes = [typed, ...Object.values(entriesOf(typed) ?? {})];
  const mayBeTyped = scopes.some((scope) => own(scope, "profiles") || own(scope, "dims"));
  const isStarted = axes.some((row) => ranges[row.key]?.max);
  for (const [name, rows] of Map.groupBy(axes, (row) => row.name)) {
    const [first, ...rest] = rows.toSorted((a, b) => b.isDeclared - a.isDeclared);
    const keys = [first, ...rest].map((row) => row.key);
    const answer = keys.map((key) => ranges[key]).find(Boolean);
    const isBounded = rows.every((row) => row.uses.every((use) => use.input.bounded));
    const excuse =
      (isBounded && "the module bounds it") ||
      (mayBeTyped && "the options bound it") ||
      (isStarted && !first.isDeclared && "it follows from another axis");
    const texts = { ...own(suggested, name), ...answer };
    const exempt = entriesWith(typed, "dims", name);
    Object.assign(first, { keys, answer, excuse, exempt }, readRange(texts, readSize, excuse));
    if (own(typed.dims, name) && first.range) first.fault = twice("dims");
    for (const row of rest) row.follows = first;
  }
  const values = inputs
    .filter((input) => input.decides_shapes)
    .map((input) => {
      const key = `${input.key} values`;
      const isTyped = typedFor(typed, "value_bounds", input);
      const excuse = isTyped ? "the options bound it" : "the module itself limits it";
      const read = readRange(ranges[key] ?? {}, (text) => readValues(text, input), excuse);
      if (isTyped && read.range) read.fault = twice("value_bounds");
      const exempt = input.entry ? [] : entriesWith(typed, "value_bounds", input.name);
      return { input, key, keys: [key], answer: ranges[key], excuse, exempt, ...read };
    });
  return { axes, values };
}

const entriesWith = (typed, option, name) =>
  Object.entries(entriesOf(typed) ?? {}).flatMap(([entry, scope]) =>
    own(own(scope, option), name) ? entry : [],
  );

const twice = (option) => ({
  point: "max",
  message: `${option} in the options bounds it too. Keep one of the two.`,
});

function axisRows(inputs, names, typed) {
  const uses = inputs.flatMap((input) =>
    input.shape.flatMap((size, axis) => {
      const given = typedFor(typed, "dim_names", input)?.[axis];
      return size === null ? { input, axis, declared: given || input.dim_names[axis] } : [];
    }),
  );
  const keyOf = ({ input, axis, declared }) =>
    declared ? `dimension ${declared}` : `${input.key} ${axis}`;
  const taken = new Set(uses.map((use) => use.declared ?? names[keyOf(use)]));
  return [...Map.groupBy(uses, keyOf)].map(([key, uses]) => {
    const [{ input, axis, declared }] = uses;
    let initial = declared ?? asName(`${titleOf(input)}_${axis}`);
    while (!declared && !(key in names) && taken.has(initial)) initial += "_";
    const name = declared ?? names[key] ?? initial;
    const isFit = declared || /^[A-Za-z_]\w{0,63}$/.test(name);
    const nameFault = !isFit && "Use letters, digits and underscores, and start with a letter.";
    return { key, uses, initial, name, nameFault, isDeclared: Boolean(declared) };
  });
}

/** As in trtexec, the usual size is the largest unless it is given. */
function readRange(given, read, excuse) {
  const texts = Object.fromEntries(Object.keys(POINTS).map((p) => [p, `${given[p] ?? ""}`]));
  const faulty = (point, message, more) => ({ texts, fault: { point, message, ...more } });
  const range = {};
  for (const [point, text] of Object.entries(texts)) {
    try {
      if (text.trim()) range[point] = read(text);
    } catch (error) {
      return faulty(point, error.message);
    }
  }
  if (excuse && !Object.keys(range).length) return { texts };
  if (!range.max) return faulty("max", "Give the largest.", { isOmission: true });
  const { max, opt = max, min = opt.map((usual) => (usual < 1n ? usual : 1n)) } = range;
  const isOrdered = max.every((_, k) => min[k] <= opt[k] && opt[k] <= max[k]);
  if (!isOrdered) return faulty("max", "Needs smallest ≤ usual ≤ largest.");
  return { texts, range: { min, opt, max } };
}

function readSize(text) {
  if (!/^\s*\d+\s*$/.test(text) || BigInt(text) > LARGEST_SIZE) {
    throw new Error(`Write a whole number from 0 to ${format.number(LARGEST_SIZE)}.`);
  }
  return [BigInt(text)];
}

function readValues(text, { shape }) {
  const count = shape.reduce((product, size) => product * size, 1);
  const numbers = wholeNumbers(text);
  if (numbers.length === 1) return Array(count).fill(numbers[0]);
  if (numbers.length === count) return numbers;
  throw new Error(
    `Write one number${count > 1 ? `, or one for each of its ${count} elements` : ""}.`,
  );
}

const only = ([size]) => size;
const mapped = (range, change) =>
  Object.fromEntries(Object.entries(range).map(([point, value]) => [point, change(value)]));

/** The typed options, with the rows' answers. */
export function withBounds(typed, { axes, values }) {
  const options = structuredClone(typed);
  const put = (scope, option, name, value) => (scope[option] = { ...scope[option], [name]: value });
  function scopeOf({ entry }) {
    if (!entry) return options;
    // Without `module`, a new entry would prefer a function that has its name.
    const given = own(entriesOf(options), entry) ?? { module: entry };
    options.entries = { ...entriesOf(options), [entry]: { ...given } };
    return options.entries[entry];
  }
  for (const row of axes) {
    if (row.range) put(options, "dims", row.name, mapped(row.range, only));
    const isUsed = (row.follows ?? row).range || row.name !== row.initial;
    const [{ input, axis }] = row.uses;
    const isServicesName = !input.entry && row.name === `${input.name}_${axis}`;
    if (row.isDeclared || !isUsed || isServicesName) continue;
    const named = typedFor(options, "dim_names", input);
    const names = input.dim_names.map((name, k) => (k === axis ? row.name : (named?.[k] ?? name)));
    put(scopeOf(input), "dim_names", input.name, names);
  }
  for (const { input, range } of values) {
    if (range) put(scopeOf(input), "value_bounds", input.name, range);
  }
  return options;
}

/** The inverse: moves into `answers` the bounds that have a row, and gives the other options. */
export function adopt(inputs, answers, typed) {
  const options = structuredClone(typed);
  function take(scope, option, name) {
    const taken = own(own(scope, option), name);
    if (!taken || typeof taken !== "object") return null;
    delete scope[option][name];
    if (!Object.keys(scope[option]).length) delete scope[option];
    return taken;
  }
  const scopeOf = ({ entry }) => (entry ? own(options.entries, entry) : options);
  for (const input of inputs) {
    const given = own(own(scopeOf(input), "dim_names"), input.name);
    const hasRows = (name, axis) =>
      name === input.dim_names[axis] || (input.shape[axis] === null && !input.dim_names[axis]);
    if (!given?.every?.((name, axis) => !name || hasRows(name, axis))) continue;
    take(scopeOf(input), "dim_names", input.name).forEach((name, axis) => {
      if (name && !input.dim_names[axis]) answers.names[`${input.key} ${axis}`] = name;
    });
  }
  const { axes, values } = readBounds(inputs, answers, options);
  const keep = ({ keys }, range) =>
    range && keys.forEach((key) => (answers.ranges[key] = mapped(range, String)));
  for (const row of axes.filter((row) => !row.follows)) keep(row, take(options, "dims", row.name));
  for (const row of values) keep(row, take(scopeOf(row.input), "value_bounds", row.input.name));
  return options;
}

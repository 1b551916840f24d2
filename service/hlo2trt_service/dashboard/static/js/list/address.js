// The list's search, filters and page, read from an address that someone may have typed.

export const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"];

const [MOST_LABELS, MOST_CHARACTERS] = [8, 255];
const MEANINGS = [
  [/^(queue|pend|wait)/, ["queued"]],
  [/^(run|building|in.?progress)/, ["running"]],
  [/^(succe|pass|ok$|built$)/, ["succeeded"]],
  [/^(fail|error)/, ["failed"]],
  [/^(cancel|abort|stop)/, ["cancelled"]],
  [/^(active|unfinished)$/, ["queued", "running"]],
  [/^(done|finished|completed?|ended)$/, ["succeeded", "failed", "cancelled"]],
  [/^(all|any|\*)$/, []],
];

export const EVERY_BUILD = { statuses: [], labels: [], search: "", evicted: null, cursor: null };

export const tidy = (text) => text.replace(/[\s\p{Cc}]+/gu, " ").trim();
export const isFiltered = (view) => queryOf({ ...view, cursor: null }).size > 0;
export const addressOf = (view) => `#/builds?${queryOf(view)}`.replace(/\?$/, "");

export function queryOf({ statuses, labels, search, evicted, cursor }) {
  const pairs = [
    ...statuses.map((status) => ["status", status]),
    ...labels.map((label) => ["label", label]),
    ["evicted", evicted],
    ["search", search || null],
    ["cursor", cursor],
  ];
  return new URLSearchParams(pairs.filter(([, value]) => value != null));
}

/** A view that the service will accept, and notes on whatever had to be changed or left out. */
export function readAddress(query) {
  const [view, notes] = [structuredClone(EVERY_BUILD), []];
  const add = (list, values) => (view[list] = [...new Set([...view[list], ...values])]);

  function status(value) {
    for (const word of value.toLowerCase().match(/in progress|[^\s,|;"'[\]]+/g) ?? []) {
      const [, meant] = MEANINGS.find(([pattern]) => pattern.test(word)) ?? [];
      if (meant) add("statuses", meant);
      else if (word.startsWith("evict")) view.evicted = true;
      else notes.push(`“${word}” is no status, and was left out. Choose among those above.`);
    }
  }

  function label(value) {
    const [, key, rest] = value.match(/^ *([\w./-]+) *[=:]([^\p{Cc}]*)$/u) ?? [];
    const pair = `${key}=${rest}`;
    const rival = view.labels.find((each) => each.startsWith(`${key}=`) && each !== pair);
    if (!key || pair.length > MOST_CHARACTERS) {
      const why = key ? "is too long to filter by" : "is not of the form key=value";
      notes.push(`The label “${tidy(value)}” ${why}, so it was searched for.`);
      search(value);
    } else if (rival) notes.push(`No build has both “${rival}” and “${pair}”, which was left out.`);
    else if (view.labels.length < MOST_LABELS) add("labels", [pair]);
    else notes.push(`“${pair}” was left out: at most ${MOST_LABELS} labels filter at once.`);
  }

  function search(value) {
    const letters = [...tidy(`${view.search} ${value}`)];
    view.search = letters.slice(0, MOST_CHARACTERS).join("");
    if (letters.length > MOST_CHARACTERS) notes.push("The search was too long, and was cut.");
  }

  function evicted(value) {
    if (/^(true|yes|on|1|only|)$/i.test(value)) view.evicted = true;
    else if (/^(false|no|off|0)$/i.test(value)) view.evicted = false;
    else notes.push(`“evicted=${value}” is neither true nor false, and was left out.`);
  }

  function cursor(value) {
    if (/^\d{1,18}$/.test(value)) view.cursor = value;
    else notes.push(`“${value}” names no page, so this is the first.`);
  }

  const readers = [
    [/^(status(es)?|state)$/i, status],
    [/^(label|tag)s?$/i, label],
    [/^(search|q|query|name|id)$/i, search],
    [/^evicted$/i, evicted],
    [/^cursor$/i, cursor],
  ];
  for (const [name, value] of query) {
    const [, read] = readers.find(([pattern]) => pattern.test(name.trim())) ?? [];
    if (!read)
      notes.push(`“${name}” was left out: the list knows status, label, evicted and search.`);
    else if (value.trim() || read === evicted) read(value);
  }
  return { view, notes: [...new Set(notes)] };
}

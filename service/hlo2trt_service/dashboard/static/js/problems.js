// Errors, and reasons beside the source lines that they are about.

import { h } from "./dom.js";
import * as format from "./format.js";

const MOST_CAUSES = 100;

export function problemView({ title, code, detail, causes = [] }) {
  // `detail` spells out the first causes; what follows them is advice.
  const told = causes.slice(0, 10).map((cause) => [format.place(cause), cause.message]);
  const advice = told
    .reduce((rest, parts) => rest.replace(parts.filter(Boolean).join(": "), ""), detail)
    .replace(/^\.\.\. and \d+ more\.$/m, causes.length < MOST_CAUSES ? "" : "There may be more.")
    .replace(/\n{2,}/g, "\n")
    .trim();
  return h(
    "section.problem",
    { role: "alert" },
    h("header", h("h2", title), h("code.chip", code)),
    causes.map(causeView),
    advice ? h("p.advice", advice) : null,
  );
}

function causeView(cause, index) {
  if (!cause.line) return h("p.advice", cause.message);
  const summary = h("summary", h("code", format.place(cause)), cause.op && h("code.dim", cause.op));
  return h("details.cause", { open: index < 3 }, summary, reasonView(cause.message, cause));
}

export const reasonView = (reason, located) =>
  h("div.reason", h("p", reason), located.source ? sourceLine(located) : null);

/** Marks the op's name, or else the token at the column. */
function sourceLine({ source, line, column, op }) {
  const isNamed = op && source.includes(op);
  const start = isNamed ? source.indexOf(op) : (column ?? Infinity) - 1;
  const token = isNamed ? op : source.slice(start).match(/^[\w.%@"<>?]*/)[0];
  const after = source.slice(start + token.length);
  const parts = [source.slice(0, start).trimStart(), token ? h("mark", token) : null, after];
  return h("div.source", h("span.line-number", line), h("code", parts));
}

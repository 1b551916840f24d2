// Why a segment is one of its own: the op, the user's line, and the calls that led there.

import { h } from "../dom.js";
import * as format from "../format.js";
import { reasonView } from "../problems.js";

/** The plan of an earlier release has no `reasons`, only those of its ops. */
export const reasonsOf = ({ reasons, ops }) =>
  reasons ??
  ops.flatMap((op) =>
    op.fallback_reason ? { ...op, op: op.name, message: op.fallback_reason } : [],
  );

export const culpritOf = ({ op, target }) => `${op ?? "a result"}${target ? ` @${target}` : ""}`;

export const refusalView = (reason) =>
  h(
    "div.refusal",
    h("p", h("code", culpritOf(reason)), " ", h("code.dim", format.place(reason))),
    reasonView(reason.message, reason),
    stackView(reason),
  );

function stackView({ stack = [], ...reason }) {
  const own = stack.indexOf(format.place(reason));
  const step = (words, places) =>
    places.length > 0 &&
    h(
      "p.note",
      words,
      places.map((place, at) => [at ? " ← " : " ", h("code", { title: place }, brief(place))]),
    );
  return [step("It stands in", stack.slice(0, own)), step("Called from", stack.slice(own + 1))];
}

const brief = (place) => place.split(/[/\\]/).at(-1);

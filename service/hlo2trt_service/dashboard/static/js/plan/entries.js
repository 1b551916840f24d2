// What a bundle has beyond one function: a choice of entry, and its state and weights.

import { h, patch, show } from "../dom.js";
import * as format from "../format.js";
import { button, folded, table } from "../widgets.js";

/** Draws one entry at a time, as a plan of its own. */
export function byEntry(plan, draw) {
  const entries = Object.entries(plan.entries ?? {});
  const own = ({ segments, own_profiles: profiles, state, ...entry }) => ({
    ...plan,
    ...entry,
    segments: segments.map((number) => plan.segments[number]),
    profiles: profiles.map((number) => entry.profiles[number]),
    uses: state,
  });
  if (entries.length < 2) return draw(entries.length ? own(entries[0][1]) : plan);
  const [tabs, body] = [h("div.filters", { role: "group", "aria-label": "Entry" }), h("div")];
  function choose([chosen, entry]) {
    const tab = (each) =>
      button(each[0], () => choose(each), {
        kind: "toggle",
        "aria-pressed": String(each[0] === chosen),
      });
    patch(tabs, entries.map(tab));
    show(body, draw(own(entry)));
  }
  choose(entries[0]);
  return h("div.stack", tabs, body);
}

export function sharedView({ uses = [], state = [], weight_bytes: bytes }) {
  const types = new Map(state.map((each) => [each.name, format.tensorType(each)]));
  const how = (use) => (use.in_place ? "updated in place" : use.output ? "replaced" : "only read");
  const row = (use) => [h("code", use.state), h("code", types.get(use.state)), how(use)];
  const inPlace = uses.filter((use) => use.in_place).length;
  return [
    uses.length > 0 &&
      folded(`State: ${format.count(uses.length, "tensor")}, ${inPlace} updated in place`, () =>
        h("div.scroll", { tabindex: 0 }, table(["State", "Type", "In this entry"], uses.map(row))),
      ),
    bytes > 0 && h("p.note", `The bundle stores ${format.bytes(bytes)} of weights, once.`),
  ];
}

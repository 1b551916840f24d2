// The lines that repeat a build, in the language that the user chooses.

import { session } from "../api.js";
import { curl, python } from "../commands.js";
import { h, patch, show } from "../dom.js";
import { button, card, copyButton } from "../widgets.js";
import { stemOf, uploadsOf } from "./uploads.js";

const WRITERS = { curl, Python: python };
const MOST_STAND_INS = 5;

export function repeatCard(build) {
  const uploads = Object.entries(uploadsOf(build));
  const files = Object.fromEntries(uploads.map(([field, own]) => [field, own.map((x) => x.name)]));
  const output = `${stemOf(build)}.${build.single_engine ? "engine" : "zip"}`;
  const [tabs, code] = [h("div.filters"), h("pre.log", { tabindex: 0, "aria-label": "Command" })];

  function choose(chosen) {
    const tab = (name) =>
      button(name, () => choose(name), { kind: "toggle", "aria-pressed": String(name === chosen) });
    patch(tabs, Object.keys(WRITERS).map(tab));
    show(code, WRITERS[chosen](build, { files, output, needsKey: session.required }));
  }

  choose("curl");
  const standIns = uploads.flatMap(([, own]) => own.filter((each) => !each.isReal));
  return card(
    "Repeat this build",
    h("div.corner", tabs, copyButton(code)),
    code,
    standIns.length > 0 && standInNote([...new Set(standIns.map((each) => each.name))]),
  );
}

function standInNote(names) {
  const more = names.length > MOST_STAND_INS ? ", …" : "";
  return h(
    "p.note.name",
    `Put your own in place of ${names.slice(0, MOST_STAND_INS).join(", ")}${more}: `,
    "the service was told no name, or the same for two files.",
  );
}

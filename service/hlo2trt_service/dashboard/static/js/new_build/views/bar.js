// The bar that stays in view: what the form is waiting for, Cancel, and the two buttons.

import { h } from "../../dom.js";
import * as format from "../../format.js";
import { button, meter } from "../../widgets.js";

const DOING = { signature: "Reading the module…", plan: "Planning…", build: "Submitting…" };
const THEN = { plan: "The preview follows.", build: "The build follows." };

export function barView(form) {
  const { progress } = form.uploads;
  const pending = [form.reply, form.reading].find((request) => request?.isPending);
  const isBusy = progress || pending;
  const status = progress ? uploading(progress) : pending && h("span", DOING[pending.kind]);
  return [
    h(
      "div.doing",
      { role: "status" },
      !progress && pending && h("span.spinner"),
      status || complaint(form),
      form.wish && h("span.dim", THEN[form.wish]),
    ),
    h(
      "div.actions",
      // A build that is on its way may already exist, and is cancelled on its own page.
      isBusy && pending?.kind !== "build" && action("Cancel", () => form.cancel()),
      action("Preview the plan", () => form.request("plan")),
      action("Build", () => form.request("build"), "primary"),
    ),
  ];
}

const action = (name, act, kind) => button(name, act, { kind, "data-key": name });

function uploading({ file, others, sent, total }) {
  const share = total ? sent / total : 0;
  return h(
    "div.uploading",
    h("span.clipped", `Uploading ${file.name}`, others > 0 && ` and ${format.number(others)} more`),
    // Not read aloud at each step.
    h(
      "span.dim.whole",
      { "aria-hidden": "true" },
      `${format.bytes(sent)} of ${format.bytes(total)}`,
    ),
    meter(share, format.percent(share)),
  );
}

function complaint({ wasTried, derived, reading }) {
  const file = derived.files.find((each) => each.fault);
  if (file) return h("span.fault.name", `${file.name ?? "A file"}: ${file.fault}`);
  if (reading?.problem) return h("span.fault", "The module could not be read.");
  const isLacking = wasTried === "build" && derived.lacksCalibration;
  return (
    wasTried && (derived.hasFaults || isLacking) && h("span.fault", "Fix what is marked in red.")
  );
}

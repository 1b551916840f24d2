// The top of a build's page: what has become of the build, and what can be done about it.

import { buildUrl } from "../api.js";
import { actionButtons } from "../actions.js";
import {
  buildHref,
  editHref,
  endOf,
  isFinished,
  isOneEngine,
  labelChips,
  outcome,
} from "../builds.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { badge, empty, since } from "../widgets.js";

export function header(build) {
  function after(action, reply) {
    if (action === "Retry") location.hash = buildHref(reply.id);
    if (action === "Delete") location.hash = "#/builds";
  }
  const hasResult = build.status === "succeeded" && !build.evicted;
  const edit = {
    href: editHref(build),
    class: isFinished(build) && !hasResult && "primary",
    "data-key": "Edit",
  };
  return h(
    "div.heading.of-build",
    h(
      "div",
      h("h1.name", build.name),
      h(
        "p.byline",
        badge(build.evicted ? "evicted" : build.status),
        build.evicted && h("span", `It had ${endOf(build)}`),
        hasResult && h("span", outcome(build)),
        inconclusive(build),
        h("span.dim", { "data-key": "when" }, "submitted ", since(build.created_at)),
        labelChips(build),
      ),
    ),
    h(
      "div.actions",
      h("div.actions", actionButtons(build, after)),
      h("div.actions", h("a.button", edit, "Edit and build again"), download(build, hasResult)),
    ),
  );
}

/** It always has its place, so that no button moves under the pointer as the build ends. */
function download(build, hasResult) {
  if (!hasResult) return h("button.button.download", { disabled: true }, "Download");
  // What `verify` needs is in the bundle alone.
  const kind = isOneEngine(build) && !build.options.verifiable ? "engine" : "bundle";
  const link = { href: buildUrl(build.id, `/${kind}`), download: "" };
  return h("a.button.download.primary", link, `Download ${kind}`);
}

function inconclusive({ checks }) {
  const count = checks.filter((check) => check.verdict === "inconclusive").length;
  const told = `${count} of ${format.count(checks.length, "check")} inconclusive`;
  return count > 0 && h("span.badge.warn", told);
}

export const evictionNotice = () =>
  h(
    "section.card.eviction",
    { role: "status", "aria-label": "Evicted" },
    h("h2", "Its files were removed"),
    h(
      "p",
      "The store was full, so the build's uploads and results were evicted. Its options, checks " +
        "and log are kept. To build it again, give its files once more.",
    ),
  );

/** `build` is as it was last seen, if it ever was. */
export function goneView(build) {
  const link = h("a", { href: "#/builds" }, "See all builds");
  if (!build) {
    const why = h("p", "It may have been deleted, or have expired.");
    return empty("There is no such build", why, link);
  }
  const why = "Someone deleted it, or it expired. Its log and downloads went with it.";
  return [
    h("div", h("h1.name", build.name), h("p.byline", badge("deleted"), h("code.dim", build.id))),
    h("div.card", { role: "alert" }, empty("This build was deleted", h("p", why), link)),
  ];
}

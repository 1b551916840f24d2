// Takes files that are dropped anywhere on the window, since a near miss would replace the page.

import * as format from "../format.js";
import { toast } from "../widgets.js";
import { sortOut } from "./roles.js";

/** The fields for files that can be used now, nearest first. A module is wanted before all else. */
function nearest({ target, clientX: x, clientY: y }, hasModule) {
  const distance = (field) => {
    const { left, right, top, bottom } = field.getBoundingClientRect();
    const gap = Math.hypot(Math.max(left - x, 0, x - right), Math.max(top - y, 0, y - bottom));
    if (field.contains(target)) return -1;
    return field.dataset.role === "module" && !hasModule ? 0 : gap;
  };
  const fields = document.querySelectorAll("[data-role]:has(input:enabled)");
  return [...fields].sort((a, b) => distance(a) - distance(b));
}

export function takeDrops(form, signal) {
  function listener(event) {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    const roles = nearest(event, form.draft.files.module.length > 0).map(
      (field) => field.dataset.role,
    );
    const over = event.type === "dragover" ? roles[0] : null;
    if (over !== form.over) form.edit(() => (form.over = over));
    if (event.type !== "drop") return;
    for (const [role, files] of sortOut(form, [...event.dataTransfer.files], roles)) {
      const what = files.length > 1 ? format.count(files.length, "file") : files[0].name;
      toast(`Took ${what} as ${role === "module" ? "the module" : role}.`);
    }
  }
  for (const type of ["dragover", "dragleave", "drop"])
    addEventListener(type, listener, { signal });
}

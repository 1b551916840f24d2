// A field for files that lists them, so that more can be added and each can be removed.

import { h, show } from "../dom.js";
import * as format from "../format.js";
import { button } from "../widgets.js";

export function fileList(title, { multiple = false, accept }, onchange) {
  let files = [];
  const list = h("ul.files", { "aria-label": `Chosen: ${title}` });
  const total = h("p.files-total");
  const input = h("input", {
    type: "file",
    multiple,
    accept,
    onchange() {
      set([...(multiple ? files : []), ...input.files]);
      input.value = ""; // So that a file that was removed can be chosen again.
    },
  });

  function set(chosen) {
    files = chosen;
    const size = format.bytes(format.sum(files.map((file) => file.size)));
    show(list, files.map(row));
    show(
      total,
      files.length > 1 && [
        h("span.dim.grow", `${format.count(files.length, "file")}, ${size}`),
        button("Remove all", () => remove(() => true), { kind: "quiet" }),
      ],
    );
    onchange();
  }

  function remove(which) {
    set(files.filter((file) => !which(file)));
    input.focus(); // The button that had the focus is gone.
  }

  const row = (file) =>
    h(
      "li",
      h("span.name.grow", file.name),
      h("span.dim.whole", format.bytes(file.size)),
      button("Remove", () => remove((each) => each === file), {
        kind: "quiet",
        "aria-label": `Remove ${file.name}`,
      }),
    );

  const element = h("div.file-list", h("label.field", title, input), list, total);
  return { element, input, files: () => files };
}

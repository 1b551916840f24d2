// Draws the plan's graph: lines in SVG, under nodes that are ordinary buttons.

import { h, svg } from "../dom.js";
import * as format from "../format.js";
import { layOut, ROW_HEIGHT } from "./layout.js";
import { culpritOf, reasonsOf } from "./reasons.js";

const [SPINE, BEND] = [24, 8];

/** Returns the element, and a function that marks a segment as selected. */
export function graphView(plan, onselect) {
  const { nodes, edges, height, spacing, gutter } = layOut(plan);
  const spine = gutter + SPINE;
  const at = (y, left, rest) => ({ top: `${y}px`, left: `${left}px`, ...rest });

  function line({ from, to, y, direct }) {
    const lane = gutter - (from.lane + 1) * spacing;
    const [start, joint, bend] = [
      from.y + from.height / 2,
      y + ROW_HEIGHT / 2,
      Math.min(BEND, spacing),
    ];
    const approach = direct
      ? `M${spine} ${from.y + from.height}`
      : `M${gutter} ${start}H${lane + bend}q${-bend} 0 ${-bend} ${bend}V${joint - bend}` +
        `q0 ${bend} ${bend} ${bend}H${spine}`;
    return svg(
      "g.edge",
      { class: from.kind },
      svg("path", { d: `${approach}V${to.y - 2}m-4 -5l4 5l4 -5` }),
      svg("circle", { cx: spine, cy: joint, r: 3 }),
    );
  }

  function labels({ from, shown, hidden, y, direct }) {
    const origin = from.segment ? `from segment ${from.index}` : "from the inputs";
    const rows = shown.map((tensor) => [
      h("code", format.tensorType(tensor)),
      h("code.dim", format.tensorBound(tensor)),
      h("span.dim.tensor-name", direct ? tensor.name : `${tensor.name} ${origin}`),
    ]);
    return [...rows, ...(hidden ? [[h("span.dim", `and ${hidden} more`)]] : [])].map(
      (parts, row) => {
        const title = parts.map((part) => part.textContent).join(" ");
        return h("div.edge-label", { title, style: at(y + row * ROW_HEIGHT, spine + 12) }, parts);
      },
    );
  }

  function box(node) {
    const style = at(node.y, gutter, { height: `${node.height}px` });
    if (!node.segment) return h("div.end", { style }, format.capitalised(node.kind));
    return h(
      "button.segment",
      {
        type: "button",
        class: node.kind,
        style,
        tabindex: -1,
        onclick: () => onselect(node.index),
      },
      h("span.ordinal", node.index),
      h(
        "span.about",
        h("strong", format.BACKENDS[node.kind], " ", h("span.dim", sizeOf(node.segment))),
        h("span.dim", gist(node.segment)),
      ),
    );
  }

  const boxes = new Map(nodes.map((node) => [node.index, box(node)]));
  const incoming = Map.groupBy(edges, (edge) => edge.to);
  let selected = 0;

  function onkeydown(event) {
    const last = plan.segments.length - 1;
    const next = { ArrowUp: selected - 1, ArrowDown: selected + 1, Home: 0, End: last }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    onselect(Math.min(Math.max(next, 0), last));
    boxes.get(selected).focus();
  }

  function mark(number) {
    Object.assign(boxes.get(selected), { ariaCurrent: null, tabIndex: -1 });
    Object.assign(boxes.get((selected = number)), { ariaCurrent: "true", tabIndex: 0 });
    const top = boxes.get(number).offsetTop - element.scrollTop;
    if (top < 0 || top > element.clientHeight - 100)
      element.scrollTop += top - element.clientHeight / 2;
  }

  const element = h(
    "div.graph",
    { role: "group", "aria-label": "Segments in run order", onkeydown },
    h(
      "div.canvas",
      { style: { height: `${height}px` } },
      svg("svg", { "aria-hidden": "true", width: spine + BEND, height }, edges.map(line)),
      nodes.map((node) => [(incoming.get(node) ?? []).map(labels), boxes.get(node.index)]),
    ),
  );
  return { element, mark };
}

export function sizeOf({ ops, layers }) {
  const made = format.sum(Object.values(layers));
  return format.count(ops.length, "op") + (made ? ` → ${format.count(made, "layer")}` : "");
}

/** What sets a segment apart: the ops that it is there for, its raised patterns, its commonest. */
function gist(segment) {
  const plain = (name) => name.replace(/^\w+\.(custom_call (?=@))?/, "");
  const named = Map.groupBy(segment.ops, (op) => plain(op.name));
  const common = [...named].sort(([, a], [, b]) => b.length - a.length).map(([name]) => name);
  const culprits = reasonsOf(segment).map((reason) => plain(culpritOf(reason)));
  if (culprits.length && segment.backend === "tensorrt")
    return `waits for a size from data: ${[...new Set(culprits)].join(", ")}`;
  const names = culprits.length ? culprits : [...Object.keys(segment.patterns), ...common];
  return [...new Set(names)].slice(0, 6).join(", ");
}

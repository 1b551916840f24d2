// Charts of the last hour, one column to a minute.

import { h, svg } from "./dom.js";
import * as format from "./format.js";

const [STEP, HEIGHT] = [5, 50];

/** `parts` maps a tone to a function of a minute; the parts are stacked. */
export function bars(minutes, parts, describe, top) {
  const heights = minutes.map((minute) => Object.values(parts).map((read) => read(minute) ?? 0));
  const peak = Math.max(...heights.map(format.sum));
  const marks = heights.map((stack, index) => {
    let y = HEIGHT;
    return stack.map((value, part) => {
      if (!value) return null;
      const height = Math.max((value / (top ?? peak)) * HEIGHT, 1.5);
      y -= height;
      const tone = Object.keys(parts)[part];
      return svg("rect", { class: tone, x: index * STEP + 0.5, y, width: STEP - 1, height });
    });
  });
  return frame(
    minutes,
    marks,
    describe,
    heights.findIndex((stack) => format.sum(stack) === peak),
  );
}

/** A level that is absent for the minutes in which the service was not running. */
export function area(minutes, read, describe) {
  const levels = minutes.map(read);
  const peak = Math.max(...levels);
  const y = (level) => HEIGHT - 1 - (level / (peak || 1)) * (HEIGHT - 2);
  const steps = (draw) => levels.map((level, i) => (level == null ? "" : draw(level, i))).join("");
  const fill = steps((level, i) => `M${i * STEP} ${HEIGHT}V${y(level)}h${STEP}V${HEIGHT}z`);
  const line = steps(
    (level, i) => `${levels[i - 1] == null ? "M" : "L"}${i * STEP} ${y(level)}h${STEP}`,
  );
  const marks = [svg("path.fill", { d: fill }), svg("path.line", { d: line })];
  return frame(minutes, marks, describe, levels.indexOf(peak));
}

function frame(minutes, marks, describe, highest) {
  const said = (minute) => `${format.clock(minute.at)}: ${describe(minute) ?? "nothing recorded"}`;
  const columns = minutes.map((minute, index) =>
    svg(
      "rect.column",
      { x: index * STEP, width: STEP, height: HEIGHT },
      svg("title", said(minute)),
    ),
  );
  const picture = {
    viewBox: `0 0 ${minutes.length * STEP} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `The last hour. Highest at ${said(minutes.at(highest))}`,
  };
  return h(
    "div.chart",
    svg("svg", picture, svg("g", marks), svg("g", columns)),
    h("div.axis", h("span", "1 h ago"), h("span", "now")),
  );
}

// What stands in for a part of a page that could not be loaded.

import { h } from "./dom.js";
import { problemView } from "./problems.js";
import { button } from "./widgets.js";

const PASSING = ["unreachable", "unavailable", "interrupted", "timeout"];
const PAUSE_SECONDS = 2;

/** Calls `again` when asked to, and by itself if the service is at fault, until `signal` aborts. */
export function retriableProblem(problem, again, signal) {
  const view = h("div", problemView(problem), button("Try again", again));
  if (PASSING.includes(problem.code)) {
    setTimeout(() => view.isConnected && !signal.aborted && again(), PAUSE_SECONDS * 1000);
  }
  return view;
}

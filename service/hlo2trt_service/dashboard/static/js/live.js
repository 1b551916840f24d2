// Keeps what a page shows up to date.

import { problemOf } from "./api.js";
import { connection } from "./connection.js";

/**
 * Runs `load` now and then every few seconds while the tab is visible, until `signal` aborts.
 * `seconds` may be a function, which is asked after each run.
 * Returns a function that runs it at once, dropping any reply that is still on its way.
 */
export function poll(signal, seconds, load, onproblem = () => {}) {
  let timer, turn;
  async function refresh() {
    clearTimeout(timer);
    turn?.abort();
    if (signal.aborted) return;
    turn = new AbortController();
    try {
      await load(turn.signal);
    } catch (error) {
      if (error.name === "AbortError" || signal.aborted) return;
      onproblem(problemOf(error));
    }
    clearTimeout(timer);
    const pause = typeof seconds === "number" ? seconds : seconds();
    timer = setTimeout(refreshIfSeen, pause * 1000);
  }
  const refreshIfSeen = () => document.hidden || refresh();
  document.addEventListener("visibilitychange", refreshIfSeen, { signal });
  connection.addEventListener("reachable", refreshIfSeen, { signal });
  signal.addEventListener("abort", refresh);
  refresh();
  return refresh;
}

export function every(signal, seconds, tick) {
  const timer = setInterval(tick, seconds * 1000);
  signal.addEventListener("abort", () => clearInterval(timer));
}

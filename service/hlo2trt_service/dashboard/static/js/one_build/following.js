// Follows a build by short requests. A browser has six connections to a host for all of its tabs,
// so a page that held one open would starve the seventh.

import { buildUrl, get } from "../api.js";
import { isFinished } from "../builds.js";
import { every, poll } from "../live.js";

const SECONDS = { atFirst: 0.2, whileWorking: 1, onceFinished: 3, whileHidden: 5 };

/** Tells of each state of the build and of its log's new lines, until it is gone. */
export function follow(id, signal, { onbuild, onlog, ongone, onproblem }) {
  const [openedAt, ending] = [performance.now(), new AbortController()];
  const untilGone = AbortSignal.any([signal, ending.signal]);
  let [cursor, isComplete] = ["0", false];

  async function load(turn) {
    const build = await get(buildUrl(id), turn);
    onbuild(build);
    if (isComplete) return;
    const tail = await get(buildUrl(id, `/log/tail?after=${cursor}`), turn);
    [cursor, isComplete] = [tail.cursor, isFinished(build)];
    if (tail.text) onlog(tail.text);
  }

  /** Most builds are short, and asking adds at most a tenth to the wait. */
  function pause() {
    const tenth = (performance.now() - openedAt) / 10_000;
    const whileWorking = Math.min(Math.max(tenth, SECONDS.atFirst), SECONDS.whileWorking);
    return isComplete ? SECONDS.onceFinished : whileWorking;
  }

  const refresh = poll(untilGone, pause, load, (problem) => {
    if (problem.code !== "not_found") return onproblem(problem);
    ending.abort();
    ongone();
  });
  // The title of a tab in the background tells how its build has ended.
  every(untilGone, SECONDS.whileHidden, () => document.hidden && !isComplete && refresh());
}

// How the service is: one verdict, which the header and the Status page both show.

import { send } from "./api.js";
import { now } from "./clock.js";
import { connection } from "./connection.js";
import { every, poll } from "./live.js";

const PATIENCE_SECONDS = 10;
/** Longer than a page waits to ask again, so that the verdict does not flicker. */
const REFUSAL_SECONDS = 6;

const changes = new EventTarget();
let known = {};

function learn(news) {
  known = { ...known, ...news };
  changes.dispatchEvent(new Event("change"));
}

/**
 * `state` is "healthy", "degraded", "unknown" or "offline", or nothing until the first answer.
 * `status` is the last that came. `oldSince` is when the pages were last current, if they are not.
 */
export function health() {
  const { status, currentAt, failure, refusal } = known;
  const said = (state, reasons, isOld) => ({
    state,
    reasons,
    status,
    oldSince: isOld && currentAt,
  });
  if (connection.away) return said("offline", [], true);
  if (failure) return said("unknown", [failure], true);
  if (!status && !refusal) return said(null, [], false);
  const reasons = [...new Set([refusal?.detail ?? [], status?.reasons ?? []].flat())];
  return said(reasons.length ? "degraded" : "healthy", reasons, status?.stale);
}

/** Calls `draw` now, after each change, and every second while an age is to be shown. */
export function followHealth(signal, draw) {
  changes.addEventListener("change", () => draw(), { signal });
  every(signal, 1, () => health().oldSince && draw());
  draw();
}

/** Keeps asking, until `signal` aborts and all is forgotten. */
export function watchHealth(signal) {
  async function load(turn) {
    const askedAt = performance.now();
    const status = await send("GET", "v1/status", { signal: turn, seconds: PATIENCE_SECONDS });
    // A refused request stands as a reason until a later status has one, or has long had none.
    const margin = status.healthy ? REFUSAL_SECONDS * 1000 : 0;
    learn({
      status,
      currentAt: status.stale ? known.currentAt : new Date(now()).toISOString(),
      failure: null,
      refusal: known.refusal?.at + margin > askedAt ? known.refusal : null,
    });
  }
  poll(signal, 2, load, ({ code, detail }) => {
    if (code !== "unreachable") learn({ failure: `The status cannot be read. ${detail}` });
  });
  const onrefused = ({ detail: { detail } }) =>
    learn({ refusal: { detail, at: performance.now() } });
  connection.addEventListener("refused", onrefused, { signal });
  signal.addEventListener("abort", () => (known = {}));
}

connection.addEventListener("unreachable", () => learn({}));
// What it said before it went away no longer counts.
connection.addEventListener("reachable", () =>
  learn({ failure: known.status && "The service is back, and is being asked how it is." }),
);

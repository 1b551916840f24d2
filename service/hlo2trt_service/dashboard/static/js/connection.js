// Whether the service is there. No request decides that by being slow or by failing, since it may
// have its own reasons. A question that takes the service no work is asked, and that decides.

// Silence is counted in ticks, not read from a clock: a page that was busy or asleep misses ticks,
// and so does not blame the service.
const TICK_SECONDS = 0.5;
const [ASK_AFTER_SECONDS, AWAY_AFTER_SECONDS] = [2.5, 5];

/**
 * Says "unreachable" and "reachable" when `away` changes. Says "unauthorized", or "refused" with
 * the problem as its `detail`, when a request is turned down for the session or for the service.
 */
export const connection = Object.assign(new EventTarget(), { away: false });

let silence = 0;
let question = null;

function setAway(away) {
  if (away === connection.away) return;
  connection.away = away;
  connection.dispatchEvent(new Event(away ? "unreachable" : "reachable"));
}

/** A proxy answers with an error of its own when the service behind it is away. */
export const isAnswer = (status, type) =>
  status > 0 && (status < 500 || Boolean(type?.includes("problem+json")));

/** Bytes are moving, and may leave no room for the question. */
export function stirred() {
  if (!connection.away) silence = 0;
}

export function heard() {
  silence = 0;
  setAway(false);
}

/** Asks, and resolves with whether the service is there. */
export async function isThere() {
  await (question ??= ask().finally(() => (question = null)));
  return !connection.away;
}

async function ask() {
  const signal = AbortSignal.timeout(AWAY_AFTER_SECONDS * 1000);
  try {
    const { status, headers } = await fetch("v1/session", { cache: "no-store", signal });
    if (isAnswer(status, headers.get("Content-Type"))) heard();
    else setAway(true);
  } catch {
    if (!signal.aborted) setAway(true); // Whether it took too long is for the ticks to say.
  }
}

export function watchConnection() {
  setInterval(() => {
    if (document.hidden) return;
    silence += TICK_SECONDS;
    if (silence >= AWAY_AFTER_SECONDS) setAway(true);
    if (silence % ASK_AFTER_SECONDS === 0) isThere();
  }, TICK_SECONDS * 1000);
}

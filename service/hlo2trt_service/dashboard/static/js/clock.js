// The service's time. The browser's own clock may be wrong, or be set while a page is open.

let offset = Date.now() - performance.now();

/** In milliseconds since the epoch. */
export const now = () => performance.now() + offset;

/**
 * The service's clock showed `time` between `askedAt`, a `performance.now()`, and this moment.
 * Ours moves only as far as that demands, so that a slow reply does not turn it back.
 */
export function setClock(time, askedAt) {
  offset = Math.min(Math.max(offset, time - performance.now()), time - askedAt);
}

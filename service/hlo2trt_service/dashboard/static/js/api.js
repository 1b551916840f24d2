// Talks to the service. Every URL is relative, so the dashboard also works under a path prefix.

import { setClock } from "./clock.js";
import { connection, heard, isAnswer, isThere, stirred } from "./connection.js";

/** What the pages need to know of `GET /v1/session`. */
export const session = { required: false };

export class ApiError extends Error {
  constructor(problem) {
    super(problem.detail);
    this.problem = problem;
  }
}

const PATIENCE_SECONDS = 60;
const PATIENCE_WHILE_AWAY_SECONDS = 15;
const SERVICE_AT_FAULT = ["unavailable", "queue_full", "storage_full"];

const UNREACHABLE = {
  title: "The service cannot be reached",
  detail: "It may be restarting or frozen, or the network may be down.",
  code: "unreachable",
};

export const buildUrl = (id, rest = "") => `v1/builds/${encodeURIComponent(id)}${rest}`;

/** For the header Idempotency-Key. A page served over plain HTTP has no `crypto.randomUUID`. */
export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export const get = (url, signal) => send("GET", url, { signal });

/**
 * The reply's JSON. The request is given up after `seconds` in which no byte has moved. One that
 * has a body and can be cancelled, such as a dry run, may take as long as the service is there.
 */
export async function send(method, url, options = {}) {
  const { body, signal, seconds = body && signal ? Infinity : PATIENCE_SECONDS } = options;
  signal?.throwIfAborted();
  const { request, gaveUp } = await exchange(method, url, { ...options, seconds });
  signal?.throwIfAborted();
  const { status, responseText } = request;
  const type = request.getResponseHeader("Content-Type");
  if (!isAnswer(status, type)) {
    const problem = gaveUp ? lateness(seconds) : await breakage(status);
    signal?.throwIfAborted();
    throw new ApiError(problem);
  }
  heard();
  if (status < 300) return responseText ? parse(responseText) : null;
  const problem = type?.includes("problem+json") ? parse(responseText) : proxyRefusal(status);
  if (status === 401) connection.dispatchEvent(new Event("unauthorized"));
  if (SERVICE_AT_FAULT.includes(problem.code)) {
    connection.dispatchEvent(new CustomEvent("refused", { detail: problem }));
  }
  throw new ApiError(problem);
}

/** For a reply that is not JSON. Nothing, if there is none in time. */
export function fetchInTime(url, { signal, ...options }) {
  const inTime = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_SECONDS * 1000)]);
  return fetch(url, { ...options, signal: inTime }).catch(() => {});
}

/** XMLHttpRequest, since `fetch` cannot tell how much of an upload has gone. */
function exchange(method, url, { body, headers = {}, signal, onprogress, seconds }) {
  const request = new XMLHttpRequest();
  const askedAt = performance.now();
  const abort = () => request.abort();
  let [waited, waitedAway, gaveUp] = [0, 0, false];

  request.open(method, url);
  for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
  request.onprogress = () => {
    waited = 0;
    stirred();
  };
  request.upload.onprogress = ({ loaded, total }) => {
    request.onprogress();
    onprogress?.(loaded / total);
  };
  const watchdog = setInterval(() => {
    waited += 1;
    waitedAway = connection.away ? waitedAway + 1 : 0;
    gaveUp = waited >= seconds || waitedAway >= PATIENCE_WHILE_AWAY_SECONDS;
    if (gaveUp) abort();
  }, 1000);
  signal?.addEventListener("abort", abort);
  request.send(body);

  return new Promise((resolve) => {
    request.onloadend = () => {
      clearInterval(watchdog);
      signal?.removeEventListener("abort", abort);
      const time = request.getResponseHeader("X-Service-Time");
      if (time) setClock(time * 1000, askedAt);
      resolve({ request, gaveUp });
    };
  });
}

function lateness(seconds) {
  if (connection.away) return UNREACHABLE;
  const detail = `The service gave no answer in ${seconds} s.`;
  return { title: "The request took too long", detail, code: "timeout" };
}

/** Why a request ended with no answer from the service. The browser does not say. */
async function breakage(status) {
  if (connection.away || !(await isThere())) return UNREACHABLE;
  if (status) return proxyRefusal(status);
  const detail = "Its connection broke, though the service answers. Try again.";
  return { title: "The request did not get through", detail, code: "interrupted" };
}

const proxyRefusal = (status) => ({
  title: "A proxy refused the request",
  detail: `HTTP ${status}.`,
  code: "proxy",
});

/** JSON, with integers past 2^53 (bounds may be any int64) kept exact as BigInt. */
export function parse(text) {
  const exact = (_, value, { source } = {}) =>
    !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
  return JSON.parse(text, /[\s,:[-]\d{16}/.test(text) ? exact : undefined);
}

/** For a `catch`: the problem to show. Anything else, be it a bug or a cancellation, goes on up. */
export function problemOf(error) {
  if (error instanceof ApiError) return error.problem;
  throw error;
}

// Talks to the service. Every URL is relative, so the dashboard also works under a path prefix.

import { setClock } from "./clock.js";

/** Says "reachable", "unreachable" or "unauthorized" after each request. */
export const connection = new EventTarget();

/** What the pages need to know of `GET /v1/session`. */
export const session = { required: false };

export class ApiError extends Error {
  constructor(problem) {
    super(problem.detail);
    this.problem = problem;
  }
}

const UNREACHABLE = {
  title: "The service cannot be reached",
  detail: "It may be restarting, or the network may be down.",
  code: "unreachable",
};

export const buildUrl = (id, rest = "") => `v1/builds/${encodeURIComponent(id)}${rest}`;

export const get = (url, signal) => send("GET", url, { signal });

/** The reply's JSON. XMLHttpRequest, since `fetch` cannot tell how much of an upload has gone. */
export function send(method, url, { body, headers = {}, signal, onprogress } = {}) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const request = new XMLHttpRequest();
    const abort = () => request.abort();
    request.open(method, url);
    if (method === "GET") request.timeout = 60_000;
    for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
    if (onprogress) request.upload.onprogress = ({ loaded, total }) => onprogress(loaded / total);
    const askedAt = performance.now();
    request.onloadend = () => {
      const time = request.getResponseHeader("X-Service-Time");
      if (time) setClock(time * 1000, askedAt);
      signal?.removeEventListener("abort", abort);
      try {
        signal?.throwIfAborted();
        resolve(outcome(request));
      } catch (error) {
        reject(error);
      }
    };
    signal?.addEventListener("abort", abort);
    request.send(body);
  });
}

function outcome(request) {
  const { status, responseText } = request;
  const ours = request.getResponseHeader("Content-Type")?.includes("problem+json");
  // A proxy answers with an error of its own when the service behind it is away.
  const away = status === 0 || (status >= 500 && !ours);
  connection.dispatchEvent(new Event(away ? "unreachable" : "reachable"));
  if (status === 401) connection.dispatchEvent(new Event("unauthorized"));
  if (away) throw new ApiError(UNREACHABLE);
  if (status < 300) return responseText ? parse(responseText) : null;
  const refusal = {
    title: "A proxy refused the request",
    detail: `HTTP ${status}.`,
    code: "proxy",
  };
  throw new ApiError(ours ? parse(responseText) : refusal);
}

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

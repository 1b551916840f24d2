// Signing in and out. The page keeps no copy of the key, and cannot read the cookie.

import { ApiError, get, problemOf, send, session } from "./api.js";
import { connection } from "./connection.js";

const [SIGN_IN_SECONDS, SIGN_OUT_SECONDS] = [10, 5];

/**
 * Says "change" when any of its fields does, and "turn" when `signedOut` does.
 * `lapsed`: the session ended by itself. `leaving`: signing out is under way, or else `failure`
 * may tell why it did not work.
 */
export const account = Object.assign(new EventTarget(), {
  signedOut: false,
  lapsed: false,
  leaving: false,
  failure: null,
});

function change(changes) {
  const wasSignedOut = account.signedOut;
  Object.assign(account, changes);
  if (account.signedOut !== wasSignedOut) account.dispatchEvent(new Event("turn"));
  account.dispatchEvent(new Event("change"));
}

/** Asks the service, since another tab may have signed in. */
export async function checkSession(signal) {
  const { required, signed_in: signedIn } = await get("v1/session", signal);
  session.required = required;
  change({ signedOut: required && !signedIn });
}

export async function signIn(key) {
  // No key holds a character that a header cannot.
  const headers = /^[!-~]+$/.test(key) ? { Authorization: `Bearer ${key}` } : {};
  await send("POST", "v1/session", { headers, seconds: SIGN_IN_SECONDS });
  await checkSession();
  if (account.signedOut) {
    throw new ApiError({ detail: "The key is right, but the browser did not keep the cookie." });
  }
}

export async function signOut() {
  if (account.leaving) return;
  change({ leaving: true, failure: null });
  try {
    await send("DELETE", "v1/session", { seconds: SIGN_OUT_SECONDS });
    change({ leaving: false, signedOut: true, lapsed: false });
  } catch (error) {
    const { code, detail } = problemOf(error);
    const why = code === "unreachable" ? "The service did not answer." : detail;
    change({ leaving: false, failure: account.signedOut ? null : why });
  }
}

connection.addEventListener("unauthorized", () => {
  session.required = true;
  // A sign-out that was given up on may have reached the service after all.
  const lapsed = !account.leaving && !account.failure;
  if (!account.signedOut) change({ signedOut: true, lapsed, failure: null });
});
addEventListener("hashchange", () => account.failure && change({ failure: null }));

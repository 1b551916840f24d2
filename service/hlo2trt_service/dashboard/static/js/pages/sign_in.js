// Trades an API key for a session cookie. The page keeps no copy of the key.

import { problemOf, send } from "../api.js";
import { h } from "../dom.js";

export function signInPage(onSignedIn) {
  document.title = "Sign in · hlo2trt";
  const key = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const complaint = h("p.complaint", { role: "alert" });

  async function onsubmit(event) {
    event.preventDefault();
    const given = key.value.trim();
    try {
      // No key holds a character that a header cannot.
      const headers = /^[!-~]+$/.test(given) ? { Authorization: `Bearer ${given}` } : {};
      await send("POST", "v1/session", { headers });
      onSignedIn();
    } catch (error) {
      complaint.textContent = problemOf(error).detail;
      key.select();
    }
  }

  queueMicrotask(() => key.focus());
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h("p.dim", "This service needs one of the keys in its ", h("code", "HLO2TRT_API_KEYS"), "."),
    h("label.field", "API key", key),
    complaint,
    h("button.button.primary", "Sign in"),
  );
}

// Asks for an API key. It stands in for the page at the address, which follows once signed in.

import { problemOf } from "../api.js";
import { h } from "../dom.js";
import { poll } from "../live.js";
import { account, checkSession, signIn } from "../session.js";

export function signInPage({ signal }) {
  document.title = "Sign in · hlo2trt";
  const key = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const complaint = h("p.complaint", { role: "alert" });
  const submit = h("button.button.primary", "Sign in");

  async function onsubmit(event) {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    // Not `disabled`, which would take the focus away.
    Object.assign(submit, { ariaDisabled: true, textContent: "Signing in…" });
    complaint.textContent = "";
    try {
      await signIn(key.value.trim());
    } catch (error) {
      const { code, detail } = problemOf(error);
      complaint.textContent = code === "unreachable" ? "The service did not answer." : detail;
      key.select();
    }
    Object.assign(submit, { ariaDisabled: null, textContent: "Sign in" });
  }

  poll(signal, 2, checkSession);
  queueMicrotask(() => key.focus());
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    account.lapsed && h("p", "Your session has ended. Sign in to go on where you were."),
    h("p.dim", "This service needs one of the keys in its ", h("code", "HLO2TRT_API_KEYS"), "."),
    h("label.field", "API key", key),
    complaint,
    submit,
  );
}

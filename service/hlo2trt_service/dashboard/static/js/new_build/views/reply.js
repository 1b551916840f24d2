// The preview, or why a request was refused. It says when the form has changed since.

import { h, patch, show } from "../../dom.js";
import { quantizationCard } from "../../plan/quantization.js";
import { planView } from "../../plan/view.js";
import { problemView } from "../../problems.js";
import { button, card } from "../../widgets.js";

/** A plan keeps its own selection, so it is drawn once and not patched. */
export function replySlot(form) {
  const [notice, body] = [h("div.slot"), h("div.slot")];
  const element = h("div.stack.reply", notice, body);
  let shown;

  function draw() {
    const { reply } = form;
    if (reply !== shown && (reply?.problem || (reply?.answer && reply.kind === "plan"))) {
      const { answer: plan, problem } = (shown = reply);
      const cards = plan && [card("Plan", planView(plan)), quantizationCard(plan.quantization)];
      show(body, problem ? problemView(problem) : h("div.stack", cards));
    }
    const isStale = Boolean(shown) && !(form.matches(shown) && !form.derived.hasFaults);
    element.hidden = !shown;
    body.classList.toggle("stale", isStale);
    const what = shown?.problem ? "This error is" : "This preview is";
    patch(
      notice,
      isStale &&
        h(
          "div.stale-notice",
          { role: "status" },
          h("strong.grow", `${what} stale: the form has changed since.`),
          shown.kind === "plan" && button("Preview again", () => form.request("plan")),
        ),
    );
  }

  return { element, draw };
}

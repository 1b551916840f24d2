// The preview, or why a request was refused. It says when the form has changed since.

import { isOneEngine } from "../../builds.js";
import { h, patch, show } from "../../dom.js";
import { quantizationCard } from "../../plan/quantization.js";
import { planView } from "../../plan/view.js";
import { problemView } from "../../problems.js";
import { button, card } from "../../widgets.js";

/** The service plans a bundle whatever the build will ask for. */
function misfit(form, { segments, entries }) {
  const { title, value } = form.derived.fields.single_engine;
  const fits = isOneEngine({
    segments: segments.map((each) => each.backend),
    entries: Object.keys(entries ?? {})[0],
  });
  const warning = `This plan needs a bundle, so the build will fail unless you untick “${title}”.`;
  return value && !fits && h("strong.reply-notice", { role: "status" }, warning);
}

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
          "div.reply-notice",
          { role: "status" },
          h("strong.grow", `${what} stale: the form has changed since.`),
          shown.kind === "plan" && button("Preview again", () => form.request("plan")),
        ),
      !isStale && shown?.answer && misfit(form, shown.answer),
    );
  }

  return { element, draw };
}

// Cancel, Retry and Delete. Each acts once however it is pressed, and says what it did to which build.

import { buildUrl, newKey, problemOf, send } from "./api.js";
import { buildHref, editHref, isFinished } from "./builds.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { currentPage, toast } from "./toasts.js";
import { button, confirm } from "./widgets.js";

const REPLY_SECONDS = 15;
const NEWBORN_SECONDS = 3;

const ACTIONS = {
  Cancel: { method: "POST", path: "/cancel", doing: "Cancelling", done: "cancelled" },
  Retry: { method: "POST", path: "/retry", doing: "Retrying", done: "retried" },
  Delete: { method: "DELETE", path: "", doing: "Deleting", done: "deleted" },
};

/**
 * By action and build, its latest attempt: `{ key, isPending, isDone, reply, doneAt }`. These outlast
 * the buttons, and a key outlasts a lost reply, so that asking again starts no second build.
 */
const attempts = new Map();
const attemptName = (action, build) => `${action} ${build.id}`;

/** Names repeat, above all after a retry. */
const named = (build) => [h("strong", build.name), " (", h("code", build.id.slice(0, 8)), ")"];

/**
 * Each button keeps its place and its meaning whatever becomes of the build, so that no press can
 * land on another. `after` gets the action's name and the service's reply.
 */
export function actionButtons(build, after, kind) {
  const attributes = (name) => ({ "data-key": name, "aria-label": `${name} ${build.name}` });
  const action = (name, applies) => {
    const isOffered = applies && !build.deleted;
    const onclick = ({ currentTarget: origin, detail: clicks }) =>
      isOffered && clicks <= 1 && press({ name, build, after, origin });
    const title = name === "Retry" && build.evicted && "Its uploads were evicted.";
    const state = { "aria-disabled": String(!isOffered), title };
    return button(name, onclick, { kind, ...state, ...attributes(name) });
  };
  return [
    action("Cancel", !isFinished(build)),
    action("Retry", isFinished(build) && !build.evicted),
    h(
      "a.button",
      { href: `#/diff?a=${build.id}`, class: kind, ...attributes("Compare") },
      "Compare",
    ),
    action("Delete", true),
  ];
}

export const buildAgainLink = (build) => h("a", { href: editHref(build) }, "Build it again");

async function press(order) {
  const { name, build } = order;
  const earlier = attempts.get(attemptName(name, build));
  if (earlier?.isPending) return;
  if (name === "Retry") {
    const made = earlier?.isDone ? earlier : thatJustMade(build);
    if (made) return tellOfRepeat(order, made.reply);
  }
  if (earlier?.isDone || (name === "Delete" && !(await agreesToDelete(build)))) return;
  perform(order);
}

/** A build's page gives way to its retry's, whose own Retry is then under the pointer. */
const thatJustMade = (build) =>
  [...attempts.values()].find(
    ({ reply, doneAt }) =>
      reply?.id === build.id &&
      currentPage() === buildHref(build.id) &&
      performance.now() - doneAt < NEWBORN_SECONDS * 1000,
  );

function agreesToDelete(build) {
  const stopped = isFinished(build) ? "" : "stopped and ";
  const fate = `, submitted ${format.ago(build.created_at)}, will be ${stopped}gone, with its log and downloads.`;
  return confirm("Delete this build?", [named(build), fate], "Delete");
}

async function perform(order) {
  const { name, build, after } = order;
  const { method, path, doing, done } = ACTIONS[name];
  const earlier = attempts.get(attemptName(name, build));
  if (earlier?.isPending) return;
  const attempt = { key: earlier && !earlier.isDone ? earlier.key : newKey(), isPending: true };
  attempts.set(attemptName(name, build), attempt);
  const page = currentPage();
  tell(order, [`${doing} `, named(build), "…"]);
  try {
    attempt.reply = await send(method, buildUrl(build.id, path), {
      headers: { "Idempotency-Key": attempt.key },
      seconds: REPLY_SECONDS,
    });
  } catch (error) {
    const problem = problemOf(error);
    const isAsWanted = name === "Delete" && problem.code === "not_found";
    if (!isAsWanted) return tellOfFailure(order, problem);
  } finally {
    attempt.isPending = false;
  }
  Object.assign(attempt, { isDone: true, doneAt: performance.now() });
  const said = [`${format.capitalised(done)} `, named(build), "."];
  if (name === "Retry") tell(order, [said, " ", newBuildLink(attempt.reply)]);
  else tell(order, said, false);
  if (page === currentPage()) after(name, attempt.reply);
}

const tell = ({ name, build, origin }, message, stays = true) =>
  toast(message, { key: attemptName(name, build), stays, origin });

const newBuildLink = ({ id }) => h("a", { href: buildHref(id) }, "Open the new build");

const againButton = (order, label) =>
  h("button", { type: "button", onclick: ({ detail }) => detail <= 1 && perform(order) }, label);

function tellOfRepeat(order, made) {
  const { build } = order;
  const said =
    made.id === build.id ? " is the new build." : [" was already retried. ", newBuildLink(made)];
  tell(order, [named(build), said, " ", againButton(order, "Retry again")]);
}

function tellOfFailure(order, { code, detail, status }) {
  const { name, build } = order;
  const { done } = ACTIONS[name];
  const again = againButton(order, "Try again");
  // Only the service's own refusal says that nothing was done.
  if (!(status < 500)) {
    const why = status ? detail : "No answer came from the service.";
    const said = ` may not have been ${done}. ${why} Trying again cannot do it twice. `;
    return tell(order, [named(build), said, again]);
  }
  const wayOut = code === "evicted" ? buildAgainLink(build) : status === 429 && again;
  tell(order, [named(build), ` was not ${done}. ${detail} `, wayOut]);
}

// Tells when someone may be about to press a part of the page, which then must not move.

const APPROACH_SECONDS = 1;
const AIM_SECONDS = 0.7;

const last = { pointer: matchMedia("(hover: none)").matches ? "touch" : "mouse" };
const isWithin = (seconds, at) => performance.now() - at < seconds * 1000;

const note = (type, what) =>
  addEventListener(type, (event) => Object.assign(last, what(event)), { capture: true });
note("pointerdown", ({ pointerType }) => ({ pointer: pointerType }));
note("pointermove", ({ pointerType }) => ({ pointer: pointerType, movedAt: performance.now() }));
note("close", () => ({ dialogClosedAt: performance.now() }));

/** A finger gives no warning, so it is always taken to be there. */
export const isPointedAt = (element) =>
  !isWithin(AIM_SECONDS, last.dialogClosedAt) &&
  (last.pointer !== "mouse" || element.matches(":hover") || isWithin(APPROACH_SECONDS, last.movedAt));

/** Also if the keyboard is in one of its rows, or a dialog or a message from one is in use. */
export const isInUse = (element) =>
  isPointedAt(element) ||
  isWithin(AIM_SECONDS, last.dialogClosedAt) ||
  element.matches(":has(tbody :focus-visible)") ||
  document.body.matches(":has(dialog[open], .toast:hover, .toast :focus-visible)");

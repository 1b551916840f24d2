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
  (last.pointer !== "mouse" ||
    element.matches(":hover") ||
    isWithin(APPROACH_SECONDS, last.movedAt));

/** Also if the keyboard is in one of its rows, or a dialog or a message from one is in use. */
export const isInUse = (element) =>
  isPointedAt(element) ||
  isWithin(AIM_SECONDS, last.dialogClosedAt) ||
  element.matches(":has(tbody :focus-visible)") ||
  document.body.matches(":has(dialog[open], .toast:hover, .toast :focus-visible)");

/** Keeps `page` still under the pointer when a warning comes or goes above it. */
export function keepStill(page, signal) {
  const warnings = document.getElementById("connection");
  let [height, scrolled, gap] = [warnings.offsetHeight, 0, 0];
  const observer = new ResizeObserver(() => {
    const wanted = scrolled - gap + warnings.offsetHeight - height;
    const hasChanged = warnings.offsetHeight !== height;
    height = warnings.offsetHeight;
    if (!hasChanged || !isPointedAt(page)) return;
    [scrolled, gap] = [Math.max(wanted, 0), Math.max(-wanted, 0)];
    Object.assign(page.style, {
      paddingTop: `${gap}px`,
      minHeight: "100vh",
      alignContent: "start",
    });
    scrollTo(0, scrolled);
  });
  observer.observe(warnings);
  addEventListener("scroll", () => (scrolled = scrollY), { signal });
  signal.addEventListener("abort", () => observer.disconnect());
  return page;
}

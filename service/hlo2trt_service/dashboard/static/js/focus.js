// Keeps the keyboard's place while a page is redrawn.

const FOCUSABLE = "a[href], button, input, select, textarea, summary, [tabindex='0']";

export const focusables = (parent) => [...parent.querySelectorAll(FOCUSABLE)];

/** Runs `change`. If that takes away what has the focus in `parent`, its neighbour gets it. */
export function keepingFocus(parent, change) {
  const focused = document.activeElement;
  if (parent === focused || !parent.contains(focused)) return change();
  const before = focusables(document.body);
  change();
  if (document.activeElement !== document.body) return;

  const lies = (side) => before.slice(...side).filter((each) => each.isConnected);
  const at = Math.max(before.indexOf(focused), 0);
  const nearest = [...lies([at]), ...lies([0, at]).reverse()];
  const inside = nearest.filter((each) => parent.contains(each));
  for (const heir of [focused, ...inside, parent, ...focusables(parent), ...nearest]) {
    heir.focus({ preventScroll: true });
    if (document.activeElement === heir) return;
  }
}

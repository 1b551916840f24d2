// Messages at the foot of the window.

import { h, patch } from "./dom.js";
import { focusables } from "./focus.js";

const [MOST, SECONDS] = [3, 6];

const tray = document.getElementById("toasts");
const notes = new Map();

// Room below the page, to scroll out whatever the tray covers. Giving it back would move the page.
let room = 0;
new ResizeObserver(() => {
  room = Math.max(room, tray.offsetHeight && innerHeight - tray.offsetTop);
  document.body.style.paddingBottom = `${room}px`;
}).observe(tray);

export const currentPage = () => location.hash.split("?")[0];

/**
 * Shows a message, in place of any with the same `key`. One that `stays` can be used: it lasts
 * until it is dismissed or the page is left, and is next in the order of Tab after `origin`.
 */
export function toast(message, { key = Symbol(), stays = false, origin } = {}) {
  const note = { element: notes.get(key)?.element ?? h("div.toast"), origin };
  const page = currentPage();
  const close = { type: "button", "aria-label": "Dismiss", onclick: () => dismiss(key) };
  patch(note.element, h("span.name", message), stays && h("button.close", close, "×"));
  if (!notes.has(key)) tray.append(note.element);
  note.element.onkeydown = (event) => leaveByKey(event, key);
  note.isNext = stays;
  notes.set(key, note);
  if (notes.size > MOST) dismiss(notes.keys().next().value);

  const timer = setInterval(() => {
    const isWanted = (stays && page === currentPage()) || tray.matches(":hover, :focus-within");
    if (notes.get(key) !== note) clearInterval(timer);
    else if (!isWanted) dismiss(key);
  }, SECONDS * 1000);
}

function dismiss(key) {
  const { element, origin } = notes.get(key) ?? {};
  if (element?.matches(":focus-within")) returnTo(origin);
  element?.remove();
  notes.delete(key);
}

function returnTo(origin) {
  origin?.focus();
  if (document.activeElement !== origin) document.querySelector("main").focus();
}

function leaveByKey(event, key) {
  const { element, origin } = notes.get(key);
  const edge = focusables(element).at(event.shiftKey ? 0 : -1);
  if (event.key === "Escape") dismiss(key);
  if (event.key === "Tab" && event.target === edge && origin?.isConnected) {
    event.preventDefault();
    returnTo(origin);
  }
}

// The tray ends the document, which is too many presses of Tab away.
addEventListener("keydown", (event) => {
  if (event.key !== "Tab" || event.shiftKey) return;
  const note = [...notes.values()].findLast((each) => each.isNext && each.origin === event.target);
  if (!note) return;
  event.preventDefault();
  note.isNext = false;
  focusables(note.element)[0].focus();
});

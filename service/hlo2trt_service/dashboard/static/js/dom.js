// Makes and updates elements. A string always becomes a text node, never markup.

import { keepingFocus } from "./focus.js";

const maker =
  (namespace) =>
  (selector, ...rest) => {
    const [tag, ...classes] = selector.split(".");
    const element = document.createElementNS(namespace, tag);
    const {
      class: extra,
      style = {},
      held = {},
      ...given
    } = rest[0]?.constructor === Object ? rest.shift() : {};
    element.classList.add(...classes, ...(extra ? [extra] : []));
    // The content security policy refuses style attributes, but not this.
    for (const [name, value] of Object.entries(style)) element.style.setProperty(name, value);
    element.handlers = {};
    for (const [name, value] of Object.entries(given)) {
      if (name.startsWith("on")) element.handlers[name] = value;
      else if (value !== false && value != null)
        element.setAttribute(name, value === true ? "" : value);
    }
    Object.assign(element, element.handlers);
    for (const child of nodes(rest)) element.append(child);
    return Object.assign(element, held, { held });
  };

/**
 * `h("a.button", { href }, "Open")`. Children may be nested lists; false and null are skipped.
 * `held` has properties, such as a field's `value`, that `patch` keeps true whatever the user does.
 */
export const h = maker("http://www.w3.org/1999/xhtml");
export const svg = maker("http://www.w3.org/2000/svg");

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child !== false && child != null)
    .map((child) => (child instanceof Node ? child : new Text(child)));
}

/** Replaces what `parent` holds. */
export function show(parent, ...children) {
  keepingFocus(parent, () => parent.replaceChildren(...nodes(children)));
}

/**
 * As `show`, but changes only what differs, so that focus, selection and scrolling outlast a live
 * update. Elements with a `data-key` are matched by it, and the rest in order.
 */
export function patch(parent, ...children) {
  keepingFocus(parent, () => reconcile(parent, nodes(children)));
}

function reconcile(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const kept = wanted.map((node) => spare.get(identity(node))?.shift());
  for (const node of [...spare.values()].flat()) node.remove();
  wanted.forEach((node, index) => {
    const placed = kept[index] ? update(kept[index], node) : node;
    if (parent.childNodes[index] !== placed) parent.insertBefore(placed, parent.childNodes[index]);
  });
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function update(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  if (old instanceof HTMLDetailsElement) fresh.open = old.open; // The user opens and closes it.
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of Object.keys(old.handlers)) old[name] = null;
  Object.assign(old, fresh.handlers, { handlers: fresh.handlers });
  reconcile(old, [...fresh.childNodes]);
  for (const [name, value] of Object.entries(fresh.held)) {
    if (old[name] !== value) old[name] = value;
  }
  return old;
}

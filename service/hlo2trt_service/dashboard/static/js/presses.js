// Keeps one gesture from acting twice, on whatever has come under the pointer or into focus since.

const controlOf = ({ target }) => target.closest?.("a, button");

function drop(event) {
  event.preventDefault();
  event.stopPropagation();
}

let clicked;
function onclick(event) {
  if (event.detail <= 1) clicked = controlOf(event);
  else if (controlOf(event) && controlOf(event) !== clicked) drop(event);
}

function onkeydown(event) {
  if (event.repeat && event.key === "Enter" && controlOf(event)) drop(event);
}

addEventListener("click", onclick, { capture: true });
addEventListener("keydown", onkeydown, { capture: true });

// An item's maps beside the panel in which it is answered, and where a key press goes between the two.

import { element } from "./dom.js";
import { STEP, Viewer } from "./viewer.js";

export const byTouch = matchMedia("(pointer: coarse)").matches;
export const viewerHint = byTouch
  ? "Drag the map to move it, and pinch to zoom."
  : "Drag the map to move it, and scroll, pinch or double-click to zoom. By keyboard, Page Up and Page Down zoom; " +
    "Shift+Tab goes to the map, where the arrows move it, + and − zoom, and Home fits it.";

const isField = (target) => target.matches("textarea, input:not([type=checkbox])");

function isTyping(event) {
  const shortcut = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  const presses = event.key === " " && event.target.matches("button, summary, input");
  return !shortcut && !presses && ([...event.key].length === 1 || /^(Backspace|Delete|Dead|Process)$/.test(event.key));
}

/**
 * Fills the stage with an item's maps, side by side, and a panel. Its `buttons` stay in sight as the rest scrolls.
 * It returns the `viewers`, and `ready`, which resolves once all are drawn.
 */
export function showMaps(stage, images, { maps, captions }, children, buttons) {
  const viewers = images.map((image, n) => new Viewer(image, maps[n], captions[n] ?? `Image ${n + 1}`));
  const side = ({ width, height }) => Math.sqrt(width * height);
  let latest = viewers[0];
  for (const viewer of viewers) {
    // A legend leaves more of the room to its chart.
    viewer.figure.style.flexGrow = Math.max(1, (2 * side(viewer.map)) / Math.max(...maps.map(side)));
    for (const type of ["pointerenter", "focusin"]) viewer.figure.addEventListener(type, () => (latest = viewer));
    // On a map that was reached by Tab, - zooms. After a drag it is meant for the answer.
    viewer.canvas.addEventListener("pointerdown", () => isField(document.activeElement) || stage.focus());
    if (viewers.length === 1) continue;
    const alone = element("button", { type: "button", ariaPressed: false, onmousedown: () => false }, "Only this");
    alone.onclick = () => {
      alone.ariaPressed = alone.ariaPressed !== "true";
      for (const other of viewers) other.figure.hidden = other !== viewer && alone.ariaPressed === "true";
    };
    viewer.figure.querySelector("output").before(alone);
  }
  const scrolled = element("div", { className: "scrolled" }, ...children);
  let typedIn = null;
  stage.addEventListener("focusin", ({ target }) => isField(target) && (typedIn = target));
  stage.addEventListener("keydown", (event) => {
    const factor = { PageUp: STEP, PageDown: 1 / STEP }[event.key];
    if (factor && !event.ctrlKey) {
      event.preventDefault();
      latest?.zoom(factor);
    } else if (!event.defaultPrevented && !isField(event.target) && isTyping(event)) {
      const inSight = typedIn && !typedIn.closest("[hidden], details:not([open])");
      (inSight ? typedIn : scrolled.querySelector("input"))?.focus();
    }
  });
  stage.tabIndex = -1;
  stage.classList.add("mapped");
  stage.append(
    element("div", { className: "maps" }, ...viewers.map(({ figure }) => figure)),
    element("div", { className: "panel" }, scrolled, element("div", { className: "buttons" }, ...buttons)),
  );
  return { viewers, ready: Promise.all(viewers.map(({ ready }) => ready)) };
}

/** A text field under its label. */
export function field(tag, text, properties) {
  const input = element(tag, { autocomplete: "off", ...properties });
  return [input, element("label", { className: "field" }, text, input)];
}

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
export function showMaps(stage, images, { maps, captions }, children, buttons, { zoomsOnDoubleClick = true } = {}) {
  const side = ({ width, height }) => Math.sqrt(width * height);
  const figures = maps.map((map) => {
    const figure = element("figure");
    // A legend leaves more of the room to its chart.
    figure.style.flexGrow = Math.max(1, (2 * side(map)) / Math.max(...maps.map(side)));
    return figure;
  });
  const scrolled = element("div", { className: "scrolled" }, ...children);
  stage.classList.add("mapped");
  stage.append(
    element("div", { className: "maps" }, ...figures),
    element("div", { className: "panel" }, scrolled, element("div", { className: "buttons" }, ...buttons)),
  );

  let latest;
  const viewers = figures.map((figure, n) => {
    const label = captions[n] ?? (figures.length > 1 ? `Image ${n + 1}` : "Image");
    const viewer = new Viewer(figure, images[n], maps[n], label, zoomsOnDoubleClick);
    stage.addEventListener("close", () => viewer.seadragon.destroy());
    for (const type of ["pointerenter", "focusin"]) figure.addEventListener(type, () => (latest = viewer));
    // On a map that was reached by Tab, - zooms. After a drag it is meant for the answer.
    const leaveMap = () => scrolled.querySelector("input") && !isField(document.activeElement) && stage.focus();
    viewer.frame.addEventListener("pointerdown", leaveMap, { capture: true });
    if (figures.length > 1) figure.querySelector("output").before(onlyThis(figure, figures));
    return viewer;
  });
  let typedIn = null;
  stage.addEventListener("focusin", ({ target }) => isField(target) && (typedIn = target));
  // On the document, since a click beside the stage takes the focus out of it.
  const listening = new AbortController();
  stage.addEventListener("close", () => listening.abort());
  document.addEventListener("keydown", onKey, { signal: listening.signal });

  function onKey(event) {
    const factor = { PageUp: STEP, PageDown: 1 / STEP }[event.key];
    if (factor && !event.ctrlKey) {
      event.preventDefault();
      (latest ?? viewers[0])?.zoom(factor);
    } else if (!event.defaultPrevented && !isField(event.target) && isTyping(event)) {
      const inSight = typedIn && !typedIn.closest("[hidden], details:not([open])");
      (inSight ? typedIn : scrolled.querySelector("input"))?.focus();
    }
  }
  return { viewers, ready: Promise.all(viewers.map(({ ready }) => ready)) };
}

function onlyThis(figure, figures) {
  const alone = element("button", { type: "button", ariaPressed: false, onmousedown: () => false }, "Only this");
  alone.onclick = () => {
    alone.ariaPressed = alone.ariaPressed !== "true";
    for (const other of figures) other.hidden = other !== figure && alone.ariaPressed === "true";
  };
  return alone;
}

/** A text field under its label. */
export function field(tag, text, properties) {
  const input = element(tag, { autocomplete: "off", ...properties });
  return [input, element("label", { className: "field" }, text, input)];
}

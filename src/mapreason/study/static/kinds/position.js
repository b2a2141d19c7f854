// A position and a heading on a map. It is served as kind.js beside page.js, which says what a kind exports.
//
// A pose has x and y in metres east and north, and a heading in degrees clockwise from north.

import { button, element, notice } from "./dom.js";
import { byTouch, showMaps } from "./mapped.js";

const press = byTouch ? "Tap" : "Click";
const PLACE = `${press} the map where the camera stands.`;
const AIM = `Now ${press.toLowerCase()} something that it looks straight at.`;
const SAVE = "Save this, turn it again, or start again.";
const MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

export const hint =
  `${PLACE} ${AIM.replace("Now", "Then")} Drag the map to move it, and scroll or pinch to zoom. ` +
  (byTouch ? "" : "By keyboard, the arrows move the marker and Enter fixes it; then they turn it, and Enter saves. " +
    "Shift makes small steps, Escape starts again, and + and − zoom. ") +
  "A saved answer cannot be changed.";

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const compass = (degrees) => ((degrees % 360) + 360) % 360;

export function show(stage, view, images, respond) {
  const [left, right, bottom, top] = view.extent;
  const step = element("p", { role: "status" });
  const asked = element("p", { className: "question" }, "Where does the camera stand, and which way does it look?");
  const buttons = [button("Start again", restart), button("Save", save, { className: "primary" })];
  // A quick second click gives the heading, and must not zoom.
  const { viewers, ready } = showMaps(stage, images, view, [asked, step], buttons, { zoomsOnDoubleClick: false });
  const [{ seadragon, viewport, frame }] = viewers;
  stage.classList.add("position");
  frame.dataset.focus = "";

  // OpenSeadragon's unit is the picture's width, and its y runs down.
  const aspect = view.maps[0].height / view.maps[0].width;
  const toPoint = ({ x, y }) => new OpenSeadragon.Point((x - left) / (right - left), (aspect * (top - y)) / (top - bottom));
  const toMetres = ({ x, y }) => ({ x: left + x * (right - left), y: top - (y / aspect) * (top - bottom) });
  const onMap = ({ x, y }) => ({ x: clamp(x, left, right), y: clamp(y, bottom, top) });

  let position = null;
  let isFixed = false;
  let heading = null;

  function mark(pose, className) {
    const arrow = element("i", { hidden: pose.heading === null });
    arrow.style.rotate = `${pose.heading ?? 0}deg`;
    seadragon.addOverlay(element("div", { className }, arrow), toPoint(pose), OpenSeadragon.Placement.CENTER);
  }

  function update() {
    seadragon.clearOverlays();
    if (position) mark({ ...position, heading }, "marker");
    step.textContent = !isFixed ? PLACE : heading === null ? AIM : SAVE;
  }

  function restart() {
    [position, isFixed, heading] = [null, false, null];
    frame.focus();
    update();
  }

  function save(event) {
    if (heading === null) return notice("Please mark both the position and the heading.");
    const rounded = (value) => Math.round(value * 100) / 100;
    respond({ ...onMap({ x: rounded(position.x), y: rounded(position.y) }), heading: rounded(heading) }, event);
  }

  seadragon.addHandler("canvas-click", ({ quick, position: pixel }) => {
    if (!quick) return; // It ended a drag.
    const there = toMetres(viewport.pointFromPixel(pixel));
    if (!isFixed) {
      [position, isFixed] = [onMap(there), true];
    } else if (viewport.pixelFromPoint(toPoint(position)).distanceTo(pixel) > 6) {
      heading = compass((Math.atan2(there.x - position.x, there.y - position.y) * 180) / Math.PI);
    }
    frame.focus();
    update();
  });

  // This comes before the viewer's own keys, and takes a held arrow too.
  function onArrow(event) {
    if (!(event.key in MOVES) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    const [east, north] = MOVES[event.key];
    if (isFixed) {
      heading = compass((heading ?? 0) + (east || north) * (event.shiftKey ? 1 : 10));
    } else {
      const seen = viewport.getBounds();
      const metres = (Math.min(seen.width, seen.height) * (right - left)) / (event.shiftKey ? 250 : 25);
      const { x, y } = position ?? toMetres(viewport.getCenter());
      position = onMap({ x: x + east * metres, y: y + north * metres });
      if (!seen.containsPoint(toPoint(position))) viewport.panTo(toPoint(position), true);
    }
    update();
  }
  frame.addEventListener("keydown", onArrow, { capture: true });
  update();

  return {
    ready,
    onKey(event) {
      if (event.key === "Escape") restart();
      if (event.key !== "Enter" || event.target.matches("button, summary")) return;
      event.preventDefault();
      if (isFixed) return save(event);
      [position, isFixed, heading] = [position ?? onMap(toMetres(viewport.getCenter())), true, 0];
      update();
    },
    reveal(truth, response) {
      viewers[0].zoom(0);
      mark(truth, "marker true");
      const metres = Math.hypot(truth.x - response.x, truth.y - response.y);
      const degrees = Math.abs(compass(truth.heading - response.heading + 180) - 180);
      return `The camera is the blue marker. You were ${Math.round(metres)} m and ${Math.round(degrees)}° off.`;
    },
  };
}

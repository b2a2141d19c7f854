// A picture of any size, zoomed by OpenSeadragon. Its overview is at hand, and sharper tiles are fetched as needed.
//
// Our content security policy refuses the one style sheet that it adds, for a focus ring that we do not use.

import { bitmap } from "./api.js";
import { element, notice } from "./dom.js";
import "./openseadragon.min.js";

export const STEP = 1.6;
const PANS = { ArrowLeft: [-120, 0], ArrowRight: [120, 0], ArrowUp: [0, -120], ArrowDown: [0, 120] };
const ZOOMS = { "+": STEP, "=": STEP, "-": 1 / STEP, Home: 0 };
const NO_DETAIL = "The map's detail did not load. Trying again…";
const GESTURES = { clickToZoom: false, dblClickToZoom: true, dblClickDragToZoom: false, flickEnabled: false };
const OPTIONS = {
  drawer: "canvas",
  showNavigationControl: false,
  keyboardNavEnabled: false, // Its keys would also turn and mirror the map.
  tabIndex: "",
  animationTime: 0,
  zoomPerScroll: 1.25,
  minZoomImageRatio: 1,
  maxZoomPixelRatio: 4,
  visibilityRatio: 0.1, // Holding the map's edge to the frame's would pull it from under the pointer.
  imageLoaderLimit: 4,
  tileRetryMax: Infinity,
};

/** OpenSeadragon counts levels up from the overview, and the server counts them down to it. */
function tileSource(overview, { width, height, tile, overview: side }) {
  const maxLevel = Math.max(0, Math.ceil(Math.log2(Math.max(width, height) / side)));
  const tileSide = (level) => (level ? tile : side);
  const load = async (path) => (path === overview.path ? createImageBitmap(overview) : bitmap(path));
  return {
    ...{ width, height, tileSize: tile, minLevel: 0, maxLevel, getTileWidth: tileSide, getTileHeight: tileSide },
    getTileUrl: (level, x, y) => (level ? `${overview.path}/${maxLevel - level}/${x}/${y}` : overview.path),
    downloadTileAbort() {},
    async downloadTileStart(job) {
      try {
        job.finish(await load(job.src), null, "imageBitmap");
        if (document.querySelector("#notice").textContent === NO_DETAIL) notice("");
      } catch (error) {
        notice(NO_DETAIL);
        job.fail(error.message, null);
      }
    },
  };
}

/** Fills a `figure` that is already in the page. `ready` resolves once the whole picture is drawn. */
export class Viewer {
  constructor(figure, overview, map, label, zoomsOnDoubleClick) {
    // Unlike other buttons, these take a quick second click. Like the picture, they leave the focus in the answer.
    const onmousedown = (event) => event.preventDefault();
    const tool = (text, ariaLabel, factor) =>
      element("button", { type: "button", tabIndex: -1, ariaLabel, onmousedown, onclick: () => this.zoom(factor) }, text);
    const tools = [tool("+", "Zoom in", STEP), tool("−", "Zoom out", 1 / STEP), tool("Fit", "Fit", 0)];
    const percent = element("output");
    this.frame = element("div", { className: "frame", tabIndex: 0, role: "application", ariaLabel: label, onmousedown });
    this.frame.addEventListener("keydown", (event) => this.#onKey(event));
    figure.append(element("div", { className: "tools" }, ...tools, percent, element("span", {}, label)), this.frame);

    const gestures = { ...GESTURES, dblClickToZoom: zoomsOnDoubleClick };
    const source = tileSource(overview, map);
    const inputs = { gestureSettingsMouse: gestures, gestureSettingsTouch: gestures, gestureSettingsPen: gestures };
    this.seadragon = OpenSeadragon({ ...OPTIONS, ...inputs, element: this.frame, tileSources: source });
    this.viewport = this.seadragon.viewport;
    this.ready = new Promise((resolve) => this.seadragon.addOnceHandler("tile-drawn", resolve));
    // At the browser's usual quality, thin lines drop out of a map that is shown small.
    this.seadragon.addHandler("tile-drawing", ({ context }) => (context.imageSmoothingQuality = "high"));
    // Both fingers move within one frame. Without this, the second would undo the first one's shift, and the map drift.
    this.seadragon.addHandler("canvas-pinch", () => this.viewport.update());

    let showsWhole = true;
    this.seadragon.addHandler("update-viewport", () => {
      showsWhole = this.viewport.getZoom() < 1.01 * this.viewport.getHomeZoom();
      percent.textContent = `${Math.round((100 * this.viewport.getZoom() * this.frame.clientWidth) / map.width)}%`;
    });
    this.seadragon.addHandler("resize", () => showsWhole && queueMicrotask(() => this.zoom(0)));
    this.seadragon.addHandler("fully-loaded-change", ({ fullyLoaded }) => (this.frame.ariaBusy = !fullyLoaded));
  }

  /** Zoom about the centre. A factor of 0 shows the whole picture. */
  zoom(factor) {
    if (factor) this.viewport.zoomBy(factor).applyConstraints(true);
    else this.viewport.goHome(true);
  }

  #onKey(event) {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in PANS) {
      const pixels = new OpenSeadragon.Point(...PANS[event.key]);
      this.viewport.panBy(this.viewport.deltaPointsFromPixels(pixels)).applyConstraints(true);
      event.preventDefault();
    } else if (event.key in ZOOMS) {
      this.zoom(ZOOMS[event.key]);
      event.preventDefault();
    }
  }
}

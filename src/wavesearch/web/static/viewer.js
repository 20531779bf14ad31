// The state that all panes share: the map, the scene, the camera and the animation loop.
import { Camera } from "./camera.js";
import { createListItems, getElement } from "./dom.js";
import { filterLegend, initializeLegend } from "./legend.js";

const ZOOM_FACTOR = 1.6;
const MAX_FRAME_S = 0.25; // so that a hidden tab resumes where it stopped

/** Dispatches "viewchange" when the camera moves, and "result" when a pane's search ends. */
export class Viewer extends EventTarget {
  camera = new Camera();
  panes = [];
  map = null; // the server's map message
  mapRaster = null;
  scene = null; // { start, goal, strokes }; null while no map is loaded
  pointedCell = null;
  editor = null; // null in a recording
  #frameRequest = null;
  #lastFrameMs = null;

  constructor(legend) {
    super();
    this.legend = legend;
    initializeLegend(legend);
    getElement("display").addEventListener("input", () => this.requestRedraw());
  }

  /** With no arguments, unloads the map. */
  setMap(map = null, mapRaster = null, scene = null) {
    Object.assign(this, { map, mapRaster, scene, pointedCell: null });
    this.camera.mapRaster = mapRaster;
    for (const pane of this.panes) pane.clearSearch();
    document.title = map ? `${map.title} · wavesearch` : "wavesearch";
    document.querySelector("#caveats ul").replaceChildren(...createListItems(map?.caveats ?? []));
    getElement("price-hint").textContent = map?.prefer
      ? `The shading is the price of a metre, as ${map.prefer} learned it from example routes.`
      : "A metre costs more near a wall.";
    getElement("caveats").hidden = !map?.caveats.length;
  }

  /** `action` is "in", "out" or "fit", which fits the endpoints and the routes. */
  applyZoom(action) {
    if (!this.scene) return;
    const anchor = this.pointedCell?.map((index) => index + 0.5);
    if (action === "fit") this.camera.fitCells(this.panes[0].canvas, this.#getRouteCells());
    else this.camera.zoomBy(action === "in" ? ZOOM_FACTOR : 1 / ZOOM_FACTOR, anchor);
    this.notifyViewChange();
  }

  /** Whether both endpoints are visible but a route is not. A close-up of a detail is not. */
  get hasHiddenDetour() {
    const isVisible = (cell) => this.camera.isVisible(this.panes[0].canvas, cell);
    const { start, goal } = this.scene;
    return isVisible(start) && isVisible(goal) && !this.#getRouteCells().every(isVisible);
  }

  notifyViewChange() {
    this.dispatchEvent(new Event("viewchange"));
    this.requestRedraw();
  }

  setPointedCell(cell) {
    this.pointedCell = cell && this.mapRaster.contains(cell) ? cell : null;
    this.requestRedraw();
  }

  /** Returns the cell of the "start" or "goal" marker. A search moves it off an obstacle. */
  getMarkerCell(name) {
    return (this.#traces[0]?.header ?? this.scene)[name];
  }

  togglePlayback() {
    const shouldPlay = !this.#isPlaying;
    for (const { playback } of this.panes) playback.setPlaying(shouldPlay);
  }

  requestRedraw() {
    this.#frameRequest ??= requestAnimationFrame((timeMs) => this.#drawFrame(timeMs));
  }

  get #traces() {
    return this.panes.flatMap(({ playback }) => playback.trace ?? []);
  }

  get #isPlaying() {
    return this.panes.some(({ playback }) => playback.isPlaying);
  }

  #getRouteCells() {
    const results = this.panes.flatMap(({ playback }) => playback.result ?? []);
    const cells = results.flatMap(({ path, exact_path }) => [...path, ...exact_path]);
    return [this.scene.start, this.scene.goal, ...cells];
  }

  #drawFrame(timeMs) {
    const elapsedS = Math.min((timeMs - (this.#lastFrameMs ?? timeMs)) / 1000, MAX_FRAME_S);
    const speed = Number(getElement("speed").value);
    for (const pane of this.panes) {
      pane.playback.advance(elapsedS, speed);
      pane.drawFrame();
    }
    const displayTypes = this.panes.flatMap(({ playback, channel }) =>
      playback.trace ? (channel ? "hidden" : playback.trace.header.scratchpad_type) : [],
    );
    if (displayTypes.length) filterLegend(displayTypes);
    this.#frameRequest = null;
    this.#lastFrameMs = this.#isPlaying ? timeMs : null;
    if (this.#isPlaying) this.requestRedraw();
  }
}

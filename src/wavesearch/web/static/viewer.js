// The state that all panes share: the map, the scene, the camera and the animation loop.
import { Camera } from "./camera.js";
import { createListItems, getElement } from "./dom.js";
import { filterLegend, initializeLegend } from "./legend.js";
import { Pane } from "./pane.js";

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
    getElement("caveats").hidden = !map?.caveats.length;
  }

  addPane() {
    this.panes.push(new Pane(this));
    return this.panes.at(-1);
  }

  removePane() {
    this.panes.pop().element.remove();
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

  togglePlayback() {
    const shouldPlay = !this.panes.some((pane) => pane.isPlaying);
    for (const pane of this.panes) pane.togglePlayback(shouldPlay);
  }

  requestRedraw() {
    this.#frameRequest ??= requestAnimationFrame((timeMs) => this.#drawFrame(timeMs));
  }

  #getRouteCells() {
    const results = this.panes.flatMap(({ trace }) => trace?.result ?? []);
    const cells = results.flatMap(({ path, exact_path }) => [...path, ...exact_path]);
    return [this.scene.start, this.scene.goal, ...cells];
  }

  #drawFrame(timeMs) {
    const elapsedS = Math.min((timeMs - (this.#lastFrameMs ?? timeMs)) / 1000, MAX_FRAME_S);
    const speed = Number(getElement("speed").value);
    for (const pane of this.panes) {
      pane.advancePlayback(elapsedS, speed);
      pane.drawFrame();
    }
    const traces = this.panes.flatMap(({ trace }) => trace ?? []);
    if (traces.length) filterLegend(traces.map(({ header }) => header.scratchpad_type));
    const isPlaying = this.panes.some((pane) => pane.isPlaying);
    this.#frameRequest = null;
    this.#lastFrameMs = isPlaying ? timeMs : null;
    if (isPlaying) this.requestRedraw();
  }
}

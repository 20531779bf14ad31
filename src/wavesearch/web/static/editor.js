// Edits of the scene, with undo and redo. A scene is never mutated: an edit replaces it.
import { getElement } from "./dom.js";

const ENDPOINTS = ["goal", "start"];
const BRUSHES = ["wall", "erase"];

const getTool = () => document.querySelector("[name=tool]:checked").value;

export class Editor {
  undoStack = [];
  redoStack = [];
  draggedEndpoint = null; // { name, cell }
  stroke = null; // the unfinished stroke
  isKeyboardStroke = false;

  constructor(viewer, onChange) {
    Object.assign(this, { viewer, onChange });
  }

  get isEditing() {
    return Boolean(this.stroke ?? this.draggedEndpoint);
  }

  /** Starts the history of a loaded `scene`, whose strokes can be undone one at a time. */
  resetHistory(scene) {
    this.cancelEdit();
    const { strokes } = scene;
    this.undoStack = strokes.map((_, count) => ({ ...scene, strokes: strokes.slice(0, count) }));
    this.redoStack = [];
  }

  /** Returns the name of an endpoint within `radius` cells that the selected tool can drag. */
  findEndpoint([row, column], radius) {
    if (BRUSHES.includes(getTool())) return undefined;
    return ENDPOINTS.find((name) => {
      const endpoint = this.viewer.scene[name];
      return Math.hypot(endpoint[0] + 0.5 - row, endpoint[1] + 0.5 - column) <= radius;
    });
  }

  /** Returns whether a pointer press on `cell`, or on `endpointName`, starts an edit. */
  beginDrag(cell, endpointName) {
    this.finishEdit();
    if (endpointName) {
      this.draggedEndpoint = { name: endpointName, cell: this.viewer.scene[endpointName] };
    } else if (BRUSHES.includes(getTool())) {
      this.#beginStroke(getTool(), cell, false);
    }
    return this.isEditing;
  }

  toggleKeyboardStroke(brush, cell) {
    if (this.stroke) this.finishEdit();
    else this.#beginStroke(brush, cell, true);
  }

  extendEdit(pointedCell) {
    const cell = this.viewer.mapRaster.clamp(pointedCell);
    if (this.draggedEndpoint) this.draggedEndpoint.cell = cell;
    if (!this.stroke) return;
    const { points } = this.stroke;
    if (points.length > 1 && isBetween(points.at(-2), points.at(-1), cell)) points.pop();
    if (String(points.at(-1)) !== String(cell)) points.push(cell);
  }

  finishEdit() {
    const { stroke, draggedEndpoint } = this;
    this.cancelEdit();
    if (stroke) this.#commitChange({ strokes: [...this.viewer.scene.strokes, stroke] });
    if (draggedEndpoint) this.moveEndpoint(draggedEndpoint.name, draggedEndpoint.cell);
  }

  cancelEdit() {
    this.draggedEndpoint = this.stroke = null;
    this.viewer.requestRedraw();
  }

  handleClick(cell) {
    if (ENDPOINTS.includes(getTool())) this.moveEndpoint(getTool(), cell);
  }

  moveEndpoint(name, cell) {
    this.#commitChange({ [name]: cell });
  }

  clearStrokes() {
    this.#commitChange({ strokes: [] });
  }

  undo() {
    if (this.isEditing) this.cancelEdit();
    else this.#restoreScene(this.undoStack, this.redoStack);
  }

  redo() {
    this.#restoreScene(this.redoStack, this.undoStack);
  }

  #beginStroke(brush, cell, isKeyboardStroke) {
    const width = getElement("brush").valueAsNumber;
    this.stroke = { erases: brush === "erase", width, points: [this.viewer.mapRaster.clamp(cell)] };
    this.isKeyboardStroke = isKeyboardStroke;
    this.viewer.requestRedraw();
  }

  /** An edit that changes nothing repeats the search, and adds no undo step. */
  #commitChange(change) {
    const { scene } = this.viewer;
    this.viewer.scene = { ...scene, ...change };
    if (JSON.stringify(this.viewer.scene) !== JSON.stringify(scene)) {
      this.undoStack.push(scene);
      this.redoStack = [];
    }
    this.onChange();
  }

  #restoreScene(sourceStack, targetStack) {
    if (!this.viewer.scene || !sourceStack.length) return;
    targetStack.push(this.viewer.scene);
    this.viewer.scene = sourceStack.pop();
    this.onChange();
  }
}

/** Whether `point` lies on the segment from `first` to `last`, and so only lengthens the URL. */
function isBetween(first, point, last) {
  const [u, v] = [[first, point], [point, last]].map(([a, b]) => [b[0] - a[0], b[1] - a[1]]);
  return u[0] * v[1] === u[1] * v[0] && u[0] * v[0] + u[1] * v[1] > 0;
}

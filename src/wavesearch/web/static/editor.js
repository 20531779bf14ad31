// Edits of the scene, with undo and redo. A scene is never mutated: an edit replaces it.
import { getElement } from "./dom.js";

const ENDPOINTS = ["goal", "start"];
const BRUSHES = ["wall", "erase"];

const isSameScene = (first, second) => JSON.stringify(first) === JSON.stringify(second);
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

  /** Continues a saved history. The strokes of its oldest scene can be undone one at a time. */
  restoreHistory({ scene, undoStack = [], redoStack = [] }) {
    this.cancelEdit();
    const oldest = undoStack[0] ?? scene;
    const earlier = oldest.strokes.map((_, count) => ({ ...oldest, strokes: oldest.strokes.slice(0, count) }));
    Object.assign(this, { undoStack: [...earlier, ...undoStack], redoStack });
    this.viewer.scene = scene;
  }

  /** Undoes or redoes up to `scene`, as for the browser's Back. An unknown scene is a new edit. */
  navigateTo(scene) {
    if (isSameScene(scene, this.viewer.scene)) return;
    const [undoCount, redoCount] = [this.undoStack, this.redoStack].map(
      (stack) => stack.toReversed().findIndex((other) => isSameScene(scene, other)) + 1 || Infinity,
    );
    const count = Math.min(undoCount, redoCount);
    if (count === Infinity) return this.#pushScene(scene);
    const stacks = count === undoCount ? [this.undoStack, this.redoStack] : [this.redoStack, this.undoStack];
    for (let index = 0; index < count; index++) this.#popScene(...stacks);
  }

  /** Returns the name of an endpoint within `radius` cells that the selected tool can drag. */
  findEndpoint([row, column], radius) {
    if (BRUSHES.includes(getTool())) return undefined;
    return ENDPOINTS.find((name) => {
      const endpoint = this.viewer.getMarkerCell(name);
      return Math.hypot(endpoint[0] + 0.5 - row, endpoint[1] + 0.5 - column) <= radius;
    });
  }

  /** Returns whether a pointer press on `cell`, or on `endpointName`, starts an edit. */
  beginDrag(cell, endpointName) {
    this.finishEdit();
    if (endpointName) {
      this.draggedEndpoint = { name: endpointName, cell: this.viewer.getMarkerCell(endpointName) };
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
    else if (this.#popScene(this.undoStack, this.redoStack)) this.onChange();
  }

  redo() {
    if (this.#popScene(this.redoStack, this.undoStack)) this.onChange();
  }

  #beginStroke(brush, cell, isKeyboardStroke) {
    const width = getElement("brush").valueAsNumber;
    this.stroke = { erases: brush === "erase", width, points: [this.viewer.mapRaster.clamp(cell)] };
    this.isKeyboardStroke = isKeyboardStroke;
    this.viewer.requestRedraw();
  }

  /** An edit that changes nothing repeats the search, and adds no undo step. */
  #commitChange(change) {
    const scene = { ...this.viewer.scene, ...change };
    if (!isSameScene(scene, this.viewer.scene)) this.#pushScene(scene);
    this.onChange();
  }

  #pushScene(scene) {
    this.undoStack.push(this.viewer.scene);
    this.redoStack = [];
    this.viewer.scene = scene;
  }

  /** Returns whether `sourceStack` had a scene. */
  #popScene(sourceStack, targetStack) {
    if (!this.viewer.scene || !sourceStack.length) return false;
    targetStack.push(this.viewer.scene);
    this.viewer.scene = sourceStack.pop();
    return true;
  }
}

/** Whether `point` lies on the segment from `first` to `last`, and so only lengthens the URL. */
function isBetween(first, point, last) {
  const [u, v] = [[first, point], [point, last]].map(([a, b]) => [b[0] - a[0], b[1] - a[1]]);
  return u[0] * v[1] === u[1] * v[0] && u[0] * v[0] + u[1] * v[1] > 0;
}

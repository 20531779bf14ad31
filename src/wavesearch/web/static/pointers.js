// Mouse, pen and touch on a map: one pointer edits or pans, and two pan and zoom.

const DRAG_THRESHOLD_PX = 5;
const GRAB_RADIUS_PX = { mouse: 12, other: 24 };

export function addPointerListeners(canvas, viewer) {
  const { camera } = viewer;
  const pressedPoints = new Map(); // pointer id to its last [x, y]
  let gesture = null; // { type: "edit" | "click" | "pan", startPoint }

  const getPoint = (event) => {
    const { left, top } = canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  const getPosition = (event) => camera.getPosition(canvas, ...getPoint(event));
  const getCell = (event) => getPosition(event).map(Math.floor);
  const findEndpoint = (event) => {
    const radius = GRAB_RADIUS_PX[event.pointerType] ?? GRAB_RADIUS_PX.other;
    return viewer.editor?.findEndpoint(getPosition(event), radius / camera.getScale(canvas));
  };
  const addListener = (type, listener) =>
    canvas.addEventListener(type, (event) => viewer.scene && listener(event), { passive: false });

  addListener("pointerdown", (event) => {
    if (event.button > 1) return;
    canvas.setPointerCapture(event.pointerId);
    pressedPoints.set(event.pointerId, getPoint(event));
    if (pressedPoints.size > 1 || event.button === 1) {
      viewer.editor?.cancelEdit();
      gesture = { type: "pan" };
    } else {
      const isEdit = viewer.editor?.beginDrag(getCell(event), findEndpoint(event));
      gesture = { type: isEdit ? "edit" : "click", startPoint: getPoint(event) };
    }
  });

  addListener("pointermove", (event) => {
    if (!pressedPoints.has(event.pointerId)) {
      canvas.style.cursor = findEndpoint(event) ? "grab" : "";
      return viewer.setPointedCell(getCell(event));
    }
    if (gesture.type === "edit") {
      viewer.editor.extendEdit(getCell(event));
      return viewer.setPointedCell(getCell(event));
    }
    const point = getPoint(event);
    if (gesture.type === "click" && getDistance(gesture.startPoint, point) < DRAG_THRESHOLD_PX) return;
    gesture.type = "pan";
    const previousPoints = [...pressedPoints.values()];
    pressedPoints.set(event.pointerId, point);
    dragCamera(camera, canvas, previousPoints, [...pressedPoints.values()]);
    viewer.notifyViewChange();
  });

  addListener("pointerup", (event) => {
    if (!pressedPoints.delete(event.pointerId)) return;
    if (gesture.type === "edit") viewer.editor.finishEdit();
    if (gesture.type === "click") {
      viewer.setPointedCell(getCell(event));
      if (viewer.pointedCell) viewer.editor?.handleClick(viewer.pointedCell);
    }
  });

  addListener("pointercancel", (event) => {
    pressedPoints.delete(event.pointerId);
    viewer.editor?.cancelEdit();
  });

  // After a touch the cell stays selected, so that its description can be read.
  addListener("pointerleave", (event) => event.pointerType === "mouse" && viewer.setPointedCell(null));

  addListener("wheel", (event) => {
    event.preventDefault();
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : 33 * event.deltaY;
    camera.zoomBy(Math.exp(-pixels / 400), getPosition(event));
    viewer.notifyViewChange();
  });
}

/** Pans and zooms so that the position under the pointers' centroid moves with it. */
function dragCamera(camera, canvas, previousPoints, points) {
  const anchor = camera.getPosition(canvas, ...getCentroid(previousPoints));
  if (points.length > 1) {
    camera.zoomBy((getDistance(...points) + 1) / (getDistance(...previousPoints) + 1));
  }
  const [row, column] = camera.getPosition(canvas, ...getCentroid(points));
  camera.setView(camera.row + anchor[0] - row, camera.column + anchor[1] - column, camera.span);
}

const getCentroid = (points) =>
  [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);

const getDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

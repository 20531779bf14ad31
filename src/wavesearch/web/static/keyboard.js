// The keys of a focused map. index.html lists them.

const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const SHIFT_STEP_CELLS = 10;

export function addKeyboardListeners(canvas, viewer) {
  const { camera } = viewer;
  const getCell = () =>
    viewer.pointedCell ?? viewer.mapRaster.clamp([camera.row, camera.column].map(Math.floor));

  function movePointedCell([rowStep, columnStep], distance) {
    const [row, column] = getCell();
    const cell = viewer.mapRaster.clamp([row + rowStep * distance, column + columnStep * distance]);
    viewer.setPointedCell(cell);
    viewer.editor?.extendEdit(cell);
    camera.panToCell(cell);
    viewer.notifyViewChange();
  }

  const actions = new Map(
    Object.entries({
      " ": () => viewer.togglePlayback(),
      ",": () => viewer.panes.forEach((pane) => pane.playback.stepBy(-1)),
      ".": () => viewer.panes.forEach((pane) => pane.playback.stepBy(1)),
      end: () => viewer.panes.forEach((pane) => pane.playback.skipToResult()),
      "+": () => viewer.applyZoom("in"),
      "=": () => viewer.applyZoom("in"),
      "-": () => viewer.applyZoom("out"),
      0: () => viewer.applyZoom("fit"),
      s: () => viewer.editor?.moveEndpoint("start", getCell()),
      g: () => viewer.editor?.moveEndpoint("goal", getCell()),
      w: () => viewer.editor?.toggleKeyboardStroke("wall", getCell()),
      e: () => viewer.editor?.toggleKeyboardStroke("erase", getCell()),
      z: () => viewer.editor?.undo(),
      escape: () => viewer.editor?.cancelEdit(),
    }),
  );

  canvas.addEventListener("keydown", (event) => {
    if (!viewer.scene || event.ctrlKey || event.metaKey || event.altKey) return;
    const action = actions.get(event.key.toLowerCase());
    if (event.key in ARROWS) movePointedCell(ARROWS[event.key], event.shiftKey ? SHIFT_STEP_CELLS : 1);
    else if (action) action();
    else return;
    event.preventDefault();
    viewer.requestRedraw();
  });
  canvas.addEventListener("focus", () => {
    if (viewer.scene && canvas.matches(":focus-visible")) viewer.setPointedCell(getCell());
  });
}

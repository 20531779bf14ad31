// Draws one pane's canvas: the map, the scratchpad and the overlays. Coordinates are in cells.
import { getElement } from "./dom.js";
import { toCssColour } from "./legend.js";

const MIN_ARROW_SCALE = 13; // pixels per cell
const MIN_MOVE_SPACING_PX = 15;
const FONT = "600 12px system-ui, sans-serif";

export class Renderer {
  constructor(canvas, viewer) {
    Object.assign(this, { canvas, viewer });
    this.context = canvas.getContext("2d");
    this.colours = viewer.legend.colours;
  }

  drawFrame(playback, channel) {
    const trace = playback.displayedTrace;
    const { mapRaster, scene, pointedCell, editor } = this.viewer;
    this.#resetContext();
    if (!scene) return;
    this.#drawRaster(mapRaster);
    // Strokes appear at once as lines. The trace then covers them with the server's cells.
    for (const stroke of scene.strokes) this.#drawStroke(stroke);
    if (trace) this.#drawTrace(trace, playback, channel);
    if (editor?.stroke) this.#drawStroke(editor.stroke);
    if (pointedCell) this.#drawPointedCell(pointedCell, trace);
    for (const name of ["start", "goal"]) {
      const isDragged = editor?.draggedEndpoint?.name === name;
      this.#drawMarker(isDragged ? editor.draggedEndpoint.cell : this.viewer.getMarkerCell(name), name);
    }
    this.#drawScaleBar();
  }

  #resetContext() {
    const { canvas, context } = this;
    const { camera } = this.viewer;
    const size = [canvas.clientWidth, canvas.clientHeight];
    const [width, height] = size.map((length) => Math.round(length * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    this.scale = camera.getScale(canvas);
    [this.top, this.left] = camera.getPosition(canvas, 0, 0);
    [this.bottom, this.right] = camera.getPosition(canvas, ...size);
    context.resetTransform();
    context.clearRect(0, 0, width, height);
    context.scale(this.scale * devicePixelRatio, this.scale * devicePixelRatio);
    context.translate(-this.left, -this.top);
    context.imageSmoothingEnabled = this.scale < 1;
    context.lineCap = context.lineJoin = "round";
  }

  #drawTrace(trace, { result, isAtResult }, channel) {
    const { header, currentPass } = trace;
    if (trace.paintedRaster) this.#drawRaster(trace.paintedRaster);
    if (!channel) this.#drawScratchpad(trace);
    else if (channel.getRaster(trace)) this.#drawRaster(channel.getRaster(trace));
    if (getElement("show-active").checked && currentPass?.activePatches && !isAtResult) {
      this.#drawActivePatches(trace);
    }
    if (header.window) this.#drawWindow(header.window);
    else if (header.is_cropped) this.#drawOutline(header.rectangle, [8, 6], "search area");
    if (isAtResult && (this.scale < 5 || channel || header.scratchpad_type === "bits")) {
      this.#drawLine(result.path, toCssColour(this.colours.path), 5);
    }
    const isPastSearch = isAtResult || (currentPass && currentPass.state !== "SEARCH");
    if (getElement("show-exact").checked && result?.exact_path.length && isPastSearch) {
      const path = result.exact_path;
      this.#drawLine(path, toCssColour(this.colours.exact), 1.5, [5, 5]);
      this.#drawLabel(path[path.length >> 1], "exact", 12, -12);
    }
  }

  #drawScratchpad(trace) {
    const { scratchpad_type, cell_size } = trace.header;
    this.#drawRaster(trace, trace.getCanvas());
    if (scratchpad_type === "moves") {
      this.#drawArrows(trace, cell_size * Math.ceil(MIN_MOVE_SPACING_PX / this.scale / cell_size));
    } else if (this.scale >= MIN_ARROW_SCALE) {
      this.#drawArrows(trace, 1);
    }
  }

  #drawRaster(raster, canvas = raster.canvas) {
    this.context.drawImage(canvas, raster.left, raster.top);
  }

  #drawStroke({ erases, width, points }) {
    const colour = toCssColour(erases ? this.colours.free : this.colours.painted);
    // Some browsers skip a segment of zero length, so a single point gets a very short one.
    const [row, column] = points[0];
    this.#drawLine([[row, column - 0.01], ...points], colour, width * this.scale);
  }

  #drawPointedCell(cell, trace) {
    const trail = trace?.followDirections(cell) ?? [];
    const isRoute = this.viewer.editor?.draggedEndpoint?.name === "start" && trace?.header.scratchpad_type === "moves";
    this.#drawLine(trail, toCssColour(this.colours.paper), isRoute ? 8 : 4);
    this.#drawLine(trail, toCssColour(isRoute ? this.colours.path : this.colours.goal), isRoute ? 5 : 2);
    const size = Math.max(1, 7 / this.scale);
    this.#drawOutline([cell[0] + 0.5 - size / 2, cell[1] + 0.5 - size / 2, size, size], []);
  }

  #drawLine(cells, colour, widthPx, dashes = []) {
    this.context.beginPath();
    for (const [row, column] of cells) this.context.lineTo(column + 0.5, row + 0.5);
    this.#strokePath(colour, widthPx, dashes);
  }

  #strokePath(colour, widthPx, dashes = []) {
    const { context, scale } = this;
    context.strokeStyle = colour;
    context.lineWidth = widthPx / scale;
    context.setLineDash(dashes.map((length) => length / scale));
    context.stroke();
  }

  #drawActivePatches(trace) {
    const { context, colours } = this;
    const size = trace.legend.patch_size;
    context.beginPath();
    for (const index of trace.currentPass.activePatches) {
      const [row, column] = trace.getCell(index);
      const isRowVisible = row > this.top - size && row < this.bottom;
      if (isRowVisible && column > this.left - size && column < this.right) {
        context.rect(column, row, size, size);
      }
    }
    if (this.scale >= 3) {
      this.#strokePath(toCssColour(colours.active, 0.75), this.scale >= MIN_ARROW_SCALE ? 1.5 : 1);
    } else {
      context.fillStyle = toCssColour(colours.active, 0.3);
      context.fill();
    }
  }

  /** Draws the parent or the move of every `spacing`-th row and column of the trace. */
  #drawArrows(trace, spacing) {
    const { context } = this;
    const alignIndex = (index, origin) => origin + spacing * Math.floor((index - origin) / spacing);
    const centreOffset = trace.header.cell_size / 2;
    context.beginPath();
    for (let row = alignIndex(this.top, trace.top); row < this.bottom; row += spacing) {
      for (let column = alignIndex(this.left, trace.left); column < this.right; column += spacing) {
        const { cellState, parent } = trace.readCell([row, column]);
        if (!parent || !cellState.colour) continue;
        const factor = (0.3 * spacing) / Math.hypot(parent[0], parent[1]);
        const [dy, dx] = [factor * parent[0], factor * parent[1]];
        const [x, y] = [column + centreOffset, row + centreOffset];
        context.moveTo(x - dx, y - dy);
        context.lineTo(x + dx, y + dy);
        context.moveTo(x + 0.3 * dx - 0.5 * dy, y + 0.3 * dy + 0.5 * dx);
        context.lineTo(x + dx, y + dy);
        context.lineTo(x + 0.3 * dx + 0.5 * dy, y + 0.3 * dy - 0.5 * dx);
      }
    }
    this.#strokePath(toCssColour(this.colours.blocked, 0.8), 1);
  }

  /** Fades everything outside the fixed window that a network reads. */
  #drawWindow(rectangle) {
    const { context } = this;
    const [top, left, height, width] = rectangle;
    context.beginPath();
    context.rect(this.left, this.top, this.right - this.left, this.bottom - this.top);
    context.rect(left, top, width, height);
    context.fillStyle = toCssColour(this.colours.paper, 0.6);
    context.fill("evenodd");
    this.#drawOutline(rectangle, [], "all that this network sees");
  }

  #drawOutline([top, left, height, width], dashes, label) {
    this.context.beginPath();
    this.context.rect(left, top, width, height);
    this.#strokePath(toCssColour(this.colours.paper), 3.5);
    this.#strokePath(toCssColour(this.colours.ink), 1.5, dashes);
    if (label) this.#drawLabel([top - 0.5, left - 0.5], label, 2, -11);
  }

  #drawMarker(cell, name) {
    const { context } = this;
    const [x, y, radius] = [cell[1] + 0.5, cell[0] + 0.5, 8 / this.scale];
    context.beginPath();
    if (name === "start") context.arc(x, y, radius, 0, 2 * Math.PI);
    else context.rect(x - 0.9 * radius, y - 0.9 * radius, 1.8 * radius, 1.8 * radius);
    context.fillStyle = toCssColour(this.colours[name]);
    context.fill();
    this.#strokePath(toCssColour(this.colours.paper), 2.5);
    this.#drawLabel(cell, name, (this.right - x) * this.scale < 60 ? -13 : 13, 0);
  }

  /** Draws `text` at a pixel offset from a cell's centre, extending away from the cell. */
  #drawLabel([row, column], text, offsetX, offsetY) {
    const { context } = this;
    context.save();
    context.translate(column + 0.5, row + 0.5);
    context.scale(1 / this.scale, 1 / this.scale);
    Object.assign(context, { font: FONT, textBaseline: "middle", lineWidth: 4 });
    context.textAlign = offsetX < 0 ? "right" : "left";
    context.setLineDash([]);
    context.strokeStyle = toCssColour(this.colours.paper);
    context.strokeText(text, offsetX, offsetY);
    context.fillStyle = toCssColour(this.colours.ink);
    context.fillText(text, offsetX, offsetY);
    context.restore();
  }

  #drawScaleBar() {
    const { cell_m } = this.viewer.map;
    const metres = 10 ** Math.floor(Math.log10((130 / this.scale) * cell_m));
    const [row, column] = [this.bottom - 0.5 - 14 / this.scale, this.left - 0.5 + 12 / this.scale];
    const bar = [[row, column], [row, column + metres / cell_m]];
    this.#drawLine(bar, toCssColour(this.colours.paper), 6);
    this.#drawLine(bar, toCssColour(this.colours.ink), 2.5);
    this.#drawLabel(bar[1], `${metres} m`, 8, 0);
  }
}

// The visible part of the map, shared by all panes. A position is a fractional [row, column].

const MIN_SPAN = 12;

export class Camera {
  row = 0; // of the centre
  column = 0;
  span = 100; // cells along a canvas's shorter side
  mapRaster = null;

  /** Returns pixels per cell. */
  getScale(canvas) {
    return Math.min(canvas.clientWidth, canvas.clientHeight) / this.span;
  }

  /** Returns the position under the CSS pixel (x, y) of `canvas`. */
  getPosition(canvas, x, y) {
    const scale = this.getScale(canvas);
    return [
      this.row + (y - canvas.clientHeight / 2) / scale,
      this.column + (x - canvas.clientWidth / 2) / scale,
    ];
  }

  isVisible(canvas, [row, column]) {
    const [top, left] = this.getPosition(canvas, 0, 0);
    const [bottom, right] = this.getPosition(canvas, canvas.clientWidth, canvas.clientHeight);
    return row + 1 > top && row < bottom && column + 1 > left && column < right;
  }

  setView(row, column, span) {
    const { height, width } = this.mapRaster;
    this.row = Math.min(Math.max(row, 0), height);
    this.column = Math.min(Math.max(column, 0), width);
    this.span = this.#clampSpan(span);
  }

  /** The position `anchor` stays at the same pixel. */
  zoomBy(factor, anchor = [this.row, this.column]) {
    const span = this.#clampSpan(this.span / factor);
    const ratio = span / this.span;
    const [row, column] = anchor;
    this.setView(row + (this.row - row) * ratio, column + (this.column - column) * ratio, span);
  }

  fitMap({ clientHeight, clientWidth }) {
    const { height, width } = this.mapRaster;
    const cellsPerPixel = 1.02 * Math.max(height / clientHeight, width / clientWidth);
    const span = Math.ceil(cellsPerPixel * Math.min(clientHeight, clientWidth));
    this.setView(height / 2, width / 2, span);
  }

  /** Shows `cells` with a margin, or the whole map if that is little more. */
  fitCells(canvas, cells) {
    const [rows, columns] = [0, 1].map((axis) => {
      const min = cells.reduce((value, cell) => Math.min(value, cell[axis]), Infinity);
      const max = cells.reduce((value, cell) => Math.max(value, cell[axis] + 1), 0);
      return { centre: (min + max) / 2, size: max - min };
    });
    const span = 1.2 * Math.max(rows.size, columns.size) + 60; // a square, so any pane shows it
    this.fitMap(canvas);
    if (this.span > 1.3 * span) this.setView(rows.centre, columns.centre, span);
  }

  /** Pans by the minimum distance that makes the cell visible. */
  panToCell([row, column]) {
    const radius = 0.45 * this.span;
    const clampCentre = (centre, target) =>
      Math.min(Math.max(centre, target + 0.5 - radius), target + 0.5 + radius);
    this.setView(clampCentre(this.row, row), clampCentre(this.column, column), this.span);
  }

  #clampSpan(span) {
    const maxSpan = 1.2 * Math.max(this.mapRaster.height, this.mapRaster.width);
    return Math.max(Math.min(span, maxSpan), Math.min(MIN_SPAN, maxSpan));
  }
}

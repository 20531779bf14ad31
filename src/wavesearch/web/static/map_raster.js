// Rectangles of map cells. A cell is [row, column] on the whole map.
import { createElement } from "./dom.js";
import { inflateBytes } from "./encoding.js";
import { mixColours, toPixel } from "./legend.js";

/** One byte per cell of `rectangle`, and a canvas with one pixel per cell. */
export class Raster {
  constructor(rectangle, codes = new Uint8Array(rectangle[2] * rectangle[3])) {
    [this.top, this.left, this.height, this.width] = rectangle;
    this.codes = codes;
    this.canvas = createElement("canvas", { width: this.width, height: this.height });
  }

  contains([row, column]) {
    const [y, x] = [row - this.top, column - this.left];
    return y >= 0 && y < this.height && x >= 0 && x < this.width;
  }

  clamp([row, column]) {
    return [
      Math.min(Math.max(row, this.top), this.top + this.height - 1),
      Math.min(Math.max(column, this.left), this.left + this.width - 1),
    ];
  }

  /** Returns 0 outside the rectangle. */
  getCode(cell) {
    if (!this.contains(cell)) return 0;
    return this.codes[(cell[0] - this.top) * this.width + cell[1] - this.left];
  }

  /** Draws each cell with `getPixel(code)`. */
  fillCanvas(getPixel) {
    const { codes } = this;
    const image = new ImageData(this.width, this.height);
    const pixels = new Uint32Array(image.data.buffer);
    const palette = Uint32Array.from({ length: 256 }, (_, code) => getPixel(code));
    for (let index = 0; index < codes.length; index++) pixels[index] = palette[codes[index]];
    this.canvas.getContext("2d").putImageData(image, 0, 0);
  }

  getCell(index) {
    return [this.top + Math.floor(index / this.width), this.left + (index % this.width)];
  }
}

/** A cell's code is its price, or one of the legend's `obstacles`. */
export class MapRaster extends Raster {
  static async fromMessage({ rectangle, deflated }, legend) {
    return new MapRaster(rectangle, await inflateBytes(deflated), legend);
  }

  constructor(rectangle, codes, legend) {
    super(rectangle, codes);
    this.legend = legend;
    this.fillCanvas((code) => toPixel(this.#getColour(code)));
  }

  describeCell(cell) {
    const { obstacles, price } = this.legend;
    const code = this.getCode(cell);
    return obstacles[code]?.label ?? `price ${(price.min + code * price.step).toFixed(1)}`;
  }

  #getColour(code) {
    const { colours, obstacles, price } = this.legend;
    if (code in obstacles) return obstacles[code].colour;
    const fraction = Math.min((code * price.step) / (price.max - price.min), 1);
    return mixColours(colours.free, colours.expensive, fraction);
  }
}

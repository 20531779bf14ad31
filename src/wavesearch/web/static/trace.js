// The passes of one rollout that have arrived, and its scratchpad after any one of them.
import { decodeBytes, decodeUint32 } from "./encoding.js";
import { toPixel } from "./legend.js";
import { MapRaster, Raster } from "./map_raster.js";

export class Trace extends Raster {
  passes = [];
  phases = []; // each sequence of passes that wrote the same state: { state, firstIndex }
  position = 0; // the number of passes that are applied to the scratchpad
  #dirtyRange = [Infinity, 0]; // the cell indices that changed since the last getCanvas()

  static async fromMessage(header, legend) {
    const paintedRaster = header.painted && (await MapRaster.fromMessage(header.painted, legend));
    return new Trace(header, paintedRaster, legend);
  }

  /** `header` is the "begin" message; `paintedRaster` is the region that strokes changed. */
  constructor(header, paintedRaster, legend) {
    super(header.rectangle);
    Object.assign(this, { header, paintedRaster, legend });
    this.image = new ImageData(this.width, this.height);
    this.palette = Uint32Array.from({ length: 256 }, (_, code) => {
      const { cellState, band } = this.#decodeCell(code);
      const colour = legend.depth_colours[band] ?? cellState?.colour;
      return colour ? toPixel(colour) : 0;
    });
  }

  addPass({ number, state, run_starts, run_lengths, xor_masks, active_patches }) {
    if (this.phases.at(-1)?.state !== state) {
      this.phases.push({ state, firstIndex: this.passes.length });
    }
    this.passes.push({
      number,
      state,
      runStarts: decodeUint32(run_starts),
      runLengths: decodeUint32(run_lengths),
      xorMasks: decodeBytes(xor_masks),
      activePatches: active_patches === null ? null : decodeUint32(active_patches),
    });
  }

  /** Removes the passes after the pass `number`, and any route that was redrawn after it. */
  truncateAfter(number) {
    this.seek(this.passes.findIndex((pass) => pass.number === number) + 1);
    this.passes.length = this.position;
    this.phases = this.phases.filter(({ firstIndex }) => firstIndex < this.position);
  }

  get currentPass() {
    return this.passes[this.position - 1];
  }

  get isAtLastPass() {
    return this.position === this.passes.length;
  }

  seek(position) {
    const target = Math.min(Math.max(position, 0), this.passes.length);
    while (this.position < target) this.#applyXor(this.passes[this.position++]);
    while (this.position > target) this.#applyXor(this.passes[--this.position]);
  }

  getCanvas() {
    const [firstRow, lastRow] = this.#dirtyRange.map((index) => Math.floor(index / this.width));
    if (firstRow <= lastRow) {
      const dirtyRectangle = [0, firstRow, this.width, lastRow - firstRow + 1];
      this.canvas.getContext("2d").putImageData(this.image, 0, 0, ...dirtyRectangle);
    }
    this.#dirtyRange = [Infinity, 0];
    return this.canvas;
  }

  /** Returns { cellState, parent, band }. `parent`, or a move, is [rowStep, columnStep, name]. */
  readCell(cell) {
    return this.#decodeCell(this.getCode(cell));
  }

  /** Returns the cells from `cell` along its parents to the path, or along its moves to the goal. */
  followDirections(cell) {
    const { scratchpad_type, cell_size, goal } = this.header;
    const getKey = ([row, column]) =>
      String([row - this.top, column - this.left].map((index) => Math.floor(index / cell_size)));
    const hasMoves = scratchpad_type === "moves";
    const trail = [cell];
    const stopKeys = new Set(hasMoves ? [getKey(goal)] : []); // visited cells too, to end a cycle
    while (!stopKeys.has(getKey(cell))) {
      const { cellState, parent } = this.readCell(cell);
      if (!parent || (!hasMoves && cellState.id === "path")) break;
      stopKeys.add(getKey(cell));
      cell = [cell[0] + cell_size * parent[0], cell[1] + cell_size * parent[1]];
      trail.push(cell);
    }
    return trail;
  }

  #decodeCell(code) {
    const { cell_states, directions, state_bit_count } = this.legend;
    const cellState = cell_states[code & ((1 << state_bit_count) - 1)];
    const value = (code >> state_bit_count) - 1;
    if (this.header.scratchpad_type === "depth") return { cellState, band: value };
    return { cellState, parent: directions[value] };
  }

  #applyXor({ runStarts, runLengths, xorMasks }) {
    if (!runStarts.length) return;
    const { codes, palette } = this;
    const pixels = new Uint32Array(this.image.data.buffer);
    runStarts.forEach((start, runIndex) => {
      for (let index = start; index < start + runLengths[runIndex]; index++) {
        pixels[index] = palette[(codes[index] ^= xorMasks[runIndex])];
      }
    });
    const [first, last] = this.#dirtyRange;
    const end = runStarts.at(-1) + runLengths.at(-1);
    this.#dirtyRange = [Math.min(first, runStarts[0]), Math.max(last, end - 1)];
  }
}

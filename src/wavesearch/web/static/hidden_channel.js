// One channel of a network's hidden state, for each pass. Only the displayed pass is inflated.
import { inflateBytes } from "./encoding.js";
import { mixColours, toPixel } from "./legend.js";
import { Raster } from "./map_raster.js";

export class HiddenChannel {
  #frames = new Map(); // "rollout index, pass number" to its message
  #selectedFrame = null;
  #raster = null;

  constructor(index, viewer) {
    Object.assign(this, { index, viewer });
  }

  addFrame(message) {
    this.#frames.set(`${message.rollout_index} ${message.number}`, message);
    this.viewer.requestRedraw();
  }

  /** Returns the raster of the trace's current pass, or the previous one until it is inflated. */
  getRaster({ header, currentPass }) {
    const frame = this.#frames.get(`${header.rollout_index} ${currentPass?.number}`);
    if (frame && frame !== this.#selectedFrame) this.#inflateFrame(frame);
    return frame && this.#raster;
  }

  describeCell(cell, trace) {
    const value = this.#decodeValue(this.getRaster(trace)?.getCode(cell) ?? 0);
    return `channel ${this.index}: ${value.toFixed(2)}`;
  }

  async #inflateFrame(frame) {
    this.#selectedFrame = frame;
    const raster = new Raster(frame.rectangle, await inflateBytes(frame.deflated));
    raster.fillCanvas((code) => this.#getPixel(this.#decodeValue(code)));
    this.#raster = raster;
    this.viewer.requestRedraw();
  }

  #decodeValue(code) {
    return (code < 128 ? code : code - 256) * this.viewer.legend.hidden.step;
  }

  #getPixel(value) {
    const { colours, hidden } = this.viewer.legend;
    const fraction = Math.min(Math.abs(value) / hidden.saturation, 1);
    return value && toPixel(mixColours(colours.free, value < 0 ? colours.negative : colours.positive, fraction));
  }
}

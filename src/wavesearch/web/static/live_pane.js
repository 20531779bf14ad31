// A pane of the served page: it requests its planner's search, hidden state and downloads.
import * as api from "./api.js";
import { createElement, setClickHandler, showNotice, withErrorNotice } from "./dom.js";
import { HiddenChannel } from "./hidden_channel.js";
import { Pane } from "./pane.js";
import { explainMissingUpload } from "./saved_maps.js";

const formatWithoutStart = (request) => JSON.stringify({ ...request, start: null });

export class LivePane extends Pane {
  #request = null; // of the displayed route
  #waveStart = null; // the start of the search that ran; it differs once the route is redrawn
  #searchController = null;
  #channelController = null;

  constructor(viewer, plannerNames, planner, onChange) {
    super(viewer);
    const select = this.getChild(".planner");
    select.append(...plannerNames.map((name) => new Option(name, name)));
    Object.assign(select, { value: planner, onchange: onChange });
    this.getChild(".channel").onchange = withErrorNotice(() => this.#loadChannel());
    for (const button of this.element.querySelectorAll(".downloads button")) {
      setClickHandler(button, withErrorNotice(() => this.#downloadExport(button.value)));
    }
  }

  get planner() {
    return this.getChild(".planner").value;
  }

  /** If only the start has moved, the server may redraw the route from the moves that it has. */
  requestSearch(sceneRequest) {
    const [previous, request] = [this.#request, { ...sceneRequest, planner: this.planner }];
    const canRedraw =
      this.playback.waveTrace &&
      formatWithoutStart(request) === formatWithoutStart(previous) &&
      ![previous.start, this.#waveStart].map(String).includes(String(request.start));
    this.#request = request;
    this.#searchController?.abort();
    const { signal } = (this.#searchController = new AbortController());
    if (canRedraw) {
      this.prepareRedraw(request.start);
    } else {
      this.#channelController?.abort();
      this.clearSearch();
    }
    this.playSearch(this.#streamSearch(request, canRedraw ? this.#waveStart : null, signal), signal);
  }

  remove() {
    this.#searchController?.abort();
    this.#channelController?.abort();
    this.element.remove();
  }

  async *#streamSearch(request, wave_start, signal) {
    try {
      for await (const message of api.streamMessages("search", { ...request, wave_start }, signal)) {
        if (message.type === "begin" && !message.rollout_index && !signal.aborted) {
          this.#waveStart = request.start;
          this.#listChannels(message.channel_count);
          withErrorNotice(() => this.#loadChannel())();
        }
        yield message;
      }
    } catch (error) {
      throw explainMissingUpload(error, request.map);
    }
  }

  #listChannels(count) {
    const select = this.getChild(".channel");
    select.hidden = !count;
    if (select.length === count + 1) return;
    const options = Array.from({ length: count }, (_, index) => new Option(`hidden channel ${index}`, index));
    select.replaceChildren(new Option("wave and moves", ""), ...options);
  }

  /** The server keeps no hidden state, so it repeats the search for the selected channel. */
  async #loadChannel() {
    const { value } = this.getChild(".channel");
    this.#channelController?.abort();
    const { signal } = (this.#channelController = new AbortController());
    const channel = (this.channel = value ? new HiddenChannel(value, this.viewer) : null);
    this.viewer.requestRedraw();
    if (!channel) return;
    const request = { ...this.#request, start: this.#waveStart };
    try {
      for await (const message of api.streamMessages(`channel/${value}`, request, signal)) {
        channel.addFrame(message);
      }
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  async #downloadExport(format) {
    const fileName = `${this.planner}.${format}`;
    const request = { ...this.#request, wave_start: this.#waveStart };
    showNotice(`Writing ${fileName}…`);
    const content = await api.fetchExport(format, request).catch((error) => {
      throw explainMissingUpload(error, request.map);
    });
    const href = URL.createObjectURL(content);
    createElement("a", { href, download: fileName }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    showNotice("");
  }
}

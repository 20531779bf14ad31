// One planner's player: its canvas, state token, playback controls and outcome.
import { createListItems, getElement, setDisabledReason, setText } from "./dom.js";
import { addKeyboardListeners } from "./keyboard.js";
import * as labels from "./labels.js";
import { Playback } from "./playback.js";
import { addPointerListeners } from "./pointers.js";
import { Renderer } from "./renderer.js";
import { Trace } from "./trace.js";

const PHASE_COLOURS = { SEARCH: "closed", BACK: "path", DRAW: "open", DONE: "blocked" };
const OSM_COPYRIGHT_URL = "https://www.openstreetmap.org/copyright";

export class Pane {
  playback = new Playback();
  channel = null; // a HiddenChannel, which is displayed in place of the scratchpad
  #errorMessage = "";

  constructor(viewer) {
    this.viewer = viewer;
    this.element = getElement("pane").content.firstElementChild.cloneNode(true);
    getElement("panes").append(this.element);
    this.canvas = this.getChild("canvas");
    this.renderer = new Renderer(this.canvas, viewer);
    this.getChild(".play").onclick = () => this.playback.setPlaying(!this.playback.isPlaying);
    this.getChild(".previous").onclick = () => this.playback.stepBy(-1);
    this.getChild(".next").onclick = () => this.playback.stepBy(1);
    this.getChild(".skip").onclick = () => this.playback.skipToResult();
    this.getChild(".scrubber").oninput = (event) => this.playback.pauseAt(event.target.valueAsNumber);
    for (const type of ["click", "input"]) this.element.addEventListener(type, () => viewer.requestRedraw());
    for (const button of this.element.querySelectorAll("[data-zoom]")) {
      button.onclick = () => viewer.applyZoom(button.dataset.zoom);
    }
    addPointerListeners(this.canvas, viewer);
    addKeyboardListeners(this.canvas, viewer);
    new ResizeObserver(() => viewer.requestRedraw()).observe(this.canvas);
    this.clearSearch();
  }

  getChild(selector) {
    return this.element.querySelector(selector);
  }

  /** Plays `messages` as they arrive, until they end or `signal` aborts. */
  async playSearch(messages, signal) {
    const { playback } = this;
    playback.isStreaming = true;
    try {
      for await (const message of messages) {
        const trace = message.type === "begin" && (await Trace.fromMessage(message, this.viewer.legend));
        if (signal?.aborted) return;
        if (trace) playback.addTrace(trace);
        else if (message.type === "pass") playback.traces.at(-1).addPass(message);
        else if (message.type === "redraw") this.#beginRedraw(message);
        else this.#setResult(message);
        this.viewer.requestRedraw();
      }
    } catch (error) {
      if (signal?.aborted) return;
      if (playback.waveTrace) this.clearSearch(); // it shows the route from the previous start
      this.#errorMessage = error.message;
      this.#setStatus("error");
    }
    playback.isStreaming = false;
    this.viewer.requestRedraw();
  }

  clearSearch() {
    this.playback = new Playback();
    this.#errorMessage = "";
    this.#setStatus("pending");
    this.#updateText();
    this.viewer.requestRedraw();
  }

  prepareRedraw(start) {
    this.playback.prepareRedraw(start);
    this.#setStatus("pending");
    this.#updateText();
    this.viewer.requestRedraw();
  }

  drawFrame() {
    this.renderer.drawFrame(this.playback, this.channel);
    this.#updateText();
    this.#updateScrubber();
    this.getChild(".play").setAttribute("aria-label", this.playback.isPlaying ? "Pause" : "Play");
  }

  #beginRedraw({ start, wave_pass }) {
    this.playback.trace.header.start = start;
    this.playback.trace.truncateAfter(wave_pass);
  }

  #setResult(result) {
    this.playback.setResult(result);
    this.getChild(".other-rules ul").replaceChildren(...createListItems(result.outcome.other_rules));
    this.#setStatus(result.status);
    this.viewer.dispatchEvent(new Event("result"));
  }

  #setStatus(status) {
    this.element.dataset.status = status;
    const reason = { pending: "There is no finished search to save.", error: this.#errorMessage }[status];
    for (const button of this.element.querySelectorAll(".downloads button")) {
      const isTrack = ["geojson", "gpx"].includes(button.value);
      setDisabledReason(button, reason ?? (isTrack ? this.playback.result.track_error : ""));
    }
  }

  #updateText() {
    const { playback, element } = this;
    const trace = playback.displayedTrace;
    const { map, mapRaster, pointedCell, editor } = this.viewer;
    const state = trace?.currentPass?.state ?? "";
    const outcome = playback.isAtResult ? playback.result.outcome : null;
    const hasKeyboardStroke = editor?.stroke && editor.isKeyboardStroke;
    const texts = {
      ".name": trace?.header.planner,
      ".outcome": outcome?.headline,
      ".caption": this.#errorMessage || labels.formatCaption(playback),
      ".counts": trace && labels.formatCounts(playback),
      ".cell": pointedCell && labels.describeCell(pointedCell, trace, mapRaster, this.channel),
      ".stroke-hint": hasKeyboardStroke && labels.describeKeyboardStroke(editor.stroke),
      ".attribution": map?.attribution,
    };
    for (const [selector, text] of Object.entries(texts)) setText(this.getChild(selector), text || "");
    Object.assign(element.dataset, { state, pass: trace?.position || "", solved: outcome?.is_solved ?? "" });
    for (const item of this.getChild(".states").children) {
      item.setAttribute("aria-current", item.textContent === state ? "step" : "false");
    }
    this.getChild(".other-rules").classList.toggle("invisible", !outcome?.other_rules.length);
    if (map?.is_from_osm) this.getChild(".attribution").href = OSM_COPYRIGHT_URL;
    else this.getChild(".attribution").removeAttribute("href");
  }

  #updateScrubber() {
    const { passes = [], phases = [], position = 0 } = this.playback.trace ?? {};
    const scrubber = Object.assign(this.getChild(".scrubber"), { max: passes.length, value: position });
    const stops = phases.map(({ state, firstIndex }, index) => {
      const range = [firstIndex, phases[index + 1]?.firstIndex ?? passes.length];
      const percentages = range.map((count) => `${(100 * count) / passes.length}%`);
      return `var(--${PHASE_COLOURS[state]}) ${percentages.join(" ")}`;
    });
    scrubber.style.setProperty("--phases", stops.length ? `linear-gradient(90deg, ${stops})` : "");
  }
}

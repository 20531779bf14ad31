// One planner's player: its canvas, state token, playback controls and outcome.
import { createListItems, getElement, setDisabledReason, setText } from "./dom.js";
import { addKeyboardListeners } from "./keyboard.js";
import * as labels from "./labels.js";
import { addPointerListeners } from "./pointers.js";
import { Renderer } from "./renderer.js";
import { Trace } from "./trace.js";

const PASSES_PER_SECOND = { parents: 40, depth: 5, bits: 2 }; // by scratchpad type, at speed 1
const STATE_CHANGE_PAUSE_S = 0.5; // so that DRAW, which lasts one pass, is visible
const PHASE_COLOURS = { SEARCH: "closed", BACK: "path", DRAW: "open", DONE: "blocked" };
const OSM_COPYRIGHT_URL = "https://www.openstreetmap.org/copyright";

export class Pane {
  trace = null;
  isPlaying = false;
  #errorMessage = "";
  #isStreaming = false;
  #isSkipping = false; // show each pass as soon as it arrives
  #playhead = 0; // the trace's position, with its fraction
  #remainingPauseS = 0;

  constructor(viewer) {
    this.viewer = viewer;
    this.element = getElement("pane").content.firstElementChild.cloneNode(true);
    getElement("panes").append(this.element);
    this.canvas = this.getChild("canvas");
    this.renderer = new Renderer(this.canvas, viewer);
    this.getChild(".play").onclick = () => this.togglePlayback();
    this.getChild(".previous").onclick = () => this.stepBy(-1);
    this.getChild(".next").onclick = () => this.stepBy(1);
    this.getChild(".skip").onclick = () => this.skipToResult();
    this.getChild(".scrubber").oninput = (event) => this.pauseAt(event.target.valueAsNumber);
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
    this.clearSearch();
    this.#isStreaming = true;
    const traces = []; // more than one if the search area was expanded
    try {
      for await (const message of messages) {
        if (message.type === "begin") traces.push(await Trace.fromMessage(message, this.viewer.legend));
        if (signal?.aborted) return;
        if (message.type === "begin") this.#startTrace(traces.at(-1));
        else if (message.type === "pass") this.trace.addPass(message);
        else if (message.type === "end") this.#setResult(traces[message.rollout_index], message);
        else throw new Error(message.detail);
        this.viewer.requestRedraw();
      }
    } catch (error) {
      if (signal?.aborted) return;
      this.#errorMessage = error.message;
      this.#setStatus("error");
    }
    this.#isStreaming = false;
    this.viewer.requestRedraw();
  }

  clearSearch() {
    this.trace = null;
    this.isPlaying = this.#isStreaming = this.#isSkipping = false;
    this.#errorMessage = "";
    this.#setStatus("pending");
    this.#updateText();
    this.viewer.requestRedraw();
  }

  togglePlayback(shouldPlay = !this.isPlaying) {
    if (!this.trace) return;
    if (shouldPlay && this.trace.isAtLastPass && !this.#isStreaming) this.pauseAt(0);
    this.isPlaying = shouldPlay;
    this.viewer.requestRedraw();
  }

  skipToResult() {
    this.#isSkipping = true;
    this.togglePlayback(true);
  }

  stepBy(passCount) {
    this.pauseAt(this.trace?.position + passCount);
  }

  pauseAt(position) {
    if (!this.trace) return;
    this.trace.seek(position);
    this.#playhead = this.trace.position;
    this.isPlaying = this.#isSkipping = false;
    this.viewer.requestRedraw();
  }

  advancePlayback(elapsedS, speed) {
    if (!this.isPlaying) return;
    const { trace } = this;
    const isInstant = this.#isSkipping || speed === Infinity || !trace.header.scratchpad_type;
    const playhead = isInstant ? Infinity : this.#computePlayhead(elapsedS, speed);
    this.#playhead = Math.min(playhead, trace.passes.length);
    trace.seek(Math.floor(this.#playhead));
    if (trace.isAtLastPass && !this.#isStreaming) this.isPlaying = false;
  }

  drawFrame() {
    this.renderer.drawFrame(this.trace);
    this.#updateText();
    this.#updateScrubber();
    this.getChild(".play").setAttribute("aria-label", this.isPlaying ? "Pause" : "Play");
  }

  #computePlayhead(elapsedS, speed) {
    const { header, phases, position } = this.trace;
    this.#remainingPauseS -= elapsedS;
    if (this.#remainingPauseS > 0) return this.#playhead;
    const passCount = elapsedS * speed * PASSES_PER_SECOND[header.scratchpad_type];
    const playhead = Math.max(this.#playhead + passCount, 1);
    const nextPhase = phases.find(({ firstIndex }) => firstIndex > 0 && firstIndex >= position);
    if (!nextPhase || nextPhase.firstIndex + 1 > playhead) return playhead;
    this.#remainingPauseS = STATE_CHANGE_PAUSE_S / Math.max(speed, 1);
    return nextPhase.firstIndex + 1;
  }

  #startTrace(trace) {
    this.trace = trace;
    this.#playhead = this.#remainingPauseS = 0;
    this.isPlaying = true;
    setText(this.getChild(".name"), trace.header.planner);
  }

  #setResult(trace, result) {
    if (trace !== this.trace) this.#startTrace(trace);
    trace.result = result;
    this.getChild(".other-rules ul").replaceChildren(...createListItems(result.outcome.other_rules));
    this.#setStatus(result.status);
    this.viewer.dispatchEvent(new Event("result"));
  }

  #setStatus(status) {
    this.element.dataset.status = status;
    const reason = { pending: "There is no finished search to save.", error: this.#errorMessage }[status];
    for (const button of this.element.querySelectorAll(".downloads button")) {
      const isTrack = ["geojson", "gpx"].includes(button.value);
      setDisabledReason(button, reason ?? (isTrack ? this.trace.result.track_error : ""));
    }
  }

  #updateText() {
    const { trace, element } = this;
    const { map, mapRaster, pointedCell, editor } = this.viewer;
    const state = trace?.currentPass?.state ?? "";
    const outcome = trace?.isAtResult ? trace.result.outcome : null;
    const caption = trace ? labels.formatCaption(trace) : this.#isStreaming ? "Searching…" : "";
    const hasKeyboardStroke = editor?.stroke && editor.isKeyboardStroke;
    const texts = {
      ".outcome": outcome?.headline,
      ".caption": this.#errorMessage || (outcome?.detail ?? caption),
      ".counts": trace && labels.formatCounts(trace),
      ".cell": pointedCell && labels.describeCell(pointedCell, trace, mapRaster),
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
    const { passes = [], phases = [], position = 0 } = this.trace ?? {};
    const scrubber = Object.assign(this.getChild(".scrubber"), { max: passes.length, value: position });
    const stops = phases.map(({ state, firstIndex }, index) => {
      const range = [firstIndex, phases[index + 1]?.firstIndex ?? passes.length];
      const percentages = range.map((count) => `${(100 * count) / passes.length}%`);
      return `var(--${PHASE_COLOURS[state]}) ${percentages.join(" ")}`;
    });
    scrubber.style.setProperty("--phases", stops.length ? `linear-gradient(90deg, ${stops})` : "");
  }
}

// The position of a player in one search: its rollouts, which play in order, and their result.

const PASSES_PER_SECOND = { parents: 40, depth: 5, bits: 2, moves: 5 }; // by scratchpad type, at speed 1
const STATE_CHANGE_PAUSE_S = 0.5; // so that DRAW, which lasts one pass, is visible

export class Playback {
  traces = []; // more than one if the search was repeated in a wider area
  traceIndex = 0;
  result = null; // the "end" message
  waveTrace = null; // a finished rollout whose moves serve any start
  isPlaying = false;
  isStreaming = false;
  #isSkipping = false; // show each pass as soon as it arrives
  #playhead = 0; // the trace's position, with its fraction
  #remainingPauseS = 0;

  get trace() {
    return this.traces[this.traceIndex];
  }

  /** At the result, this is the rollout that gave it, which need not be the last one. */
  get displayedTrace() {
    return this.isAtResult ? this.#resultTrace : this.trace;
  }

  /** Whether the current rollout is played to its end, and another one follows. */
  get isBetweenTraces() {
    return this.traceIndex + 1 < this.traces.length && this.trace.isAtLastPass;
  }

  get isAtResult() {
    return Boolean(this.result) && this.#isAtEnd;
  }

  get #isAtEnd() {
    return this.traceIndex + 1 === this.traces.length && this.trace.isAtLastPass;
  }

  get #resultTrace() {
    return this.waveTrace ?? this.traces[this.result.rollout_index];
  }

  setResult(result) {
    this.result = result;
    if (this.#resultTrace.header.scratchpad_type === "moves") this.waveTrace = this.#resultTrace;
  }

  /** Shows only `waveTrace`, at its end, until the route from `start` arrives. */
  prepareRedraw(start) {
    Object.assign(this, { traces: [this.waveTrace], traceIndex: 0, result: null });
    this.trace.header.start = start;
    this.skipToResult();
  }

  /** A search's first rollout replaces `waveTrace`, whose wave did not reach the new start. */
  addTrace(trace) {
    if (!trace.header.rollout_index && this.waveTrace) {
      Object.assign(this, { traces: [], waveTrace: null });
      this.#isSkipping = false;
      this.#playhead = 0;
    }
    if (!this.trace) this.isPlaying = true;
    this.traces.push(trace);
  }

  setPlaying(shouldPlay) {
    if (!this.trace) return;
    if (shouldPlay && this.#isAtEnd && !this.isStreaming) this.pauseAt(0, 0);
    this.isPlaying = shouldPlay;
    this.#isSkipping = false;
  }

  skipToResult() {
    this.#isSkipping = true;
    this.isPlaying = Boolean(this.trace);
  }

  stepBy(passCount) {
    const { trace, traceIndex } = this;
    if (passCount > 0 && this.isBetweenTraces) this.pauseAt(0, traceIndex + 1);
    else if (passCount < 0 && traceIndex && !trace.position) this.pauseAt(Infinity, traceIndex - 1);
    else this.pauseAt(trace?.position + passCount);
  }

  pauseAt(position, traceIndex = this.traceIndex) {
    if (!this.trace) return;
    this.#seek(position, traceIndex);
    this.isPlaying = this.#isSkipping = false;
  }

  advance(elapsedS, speed) {
    if (!this.isPlaying) return;
    this.#remainingPauseS -= elapsedS;
    if (this.#isSkipping || speed === Infinity || !this.trace.header.scratchpad_type) {
      this.#seek(Infinity, this.traces.length - 1);
    } else if (this.#remainingPauseS <= 0) {
      if (this.isBetweenTraces) this.#seek(0, this.traceIndex + 1);
      else this.#seek(this.#computePlayhead(elapsedS, speed), this.traceIndex);
    }
    if (this.#isAtEnd && !this.isStreaming) this.isPlaying = false;
  }

  #seek(playhead, traceIndex) {
    for (const trace of this.traces.slice(0, traceIndex)) trace.seek(Infinity);
    this.traceIndex = traceIndex;
    this.#playhead = Math.min(Math.max(playhead, 0), this.trace.passes.length);
    this.trace.seek(Math.floor(this.#playhead));
  }

  #computePlayhead(elapsedS, speed) {
    const { header, phases, position } = this.trace;
    const passCount = elapsedS * speed * PASSES_PER_SECOND[header.scratchpad_type];
    const playhead = Math.max(this.#playhead + passCount, 1);
    const nextPhase = phases.find(({ firstIndex }) => firstIndex > 0 && firstIndex >= position);
    if (!nextPhase || nextPhase.firstIndex + 1 > playhead) return playhead;
    this.#remainingPauseS = STATE_CHANGE_PAUSE_S / Math.max(speed, 1);
    return nextPhase.firstIndex + 1;
  }
}

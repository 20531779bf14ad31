// The text about a pass, a cell and an unfinished stroke. The outcome's text is the server's.

const DONE_CAPTION = "The network has said DONE. Only now is its drawing checked.";
const REPEAT_CAPTION = "A cheaper route may leave the first area, so the search is repeated in a wider one.";
// By scratchpad type, then by state.
const CAPTIONS = {
  parents: {
    SEARCH: "The wave spreads from the start, slowly over expensive cells. Each cell points to its parent.",
    BACK: "The goal is reached. The cursor follows the parents back, and leaves the path behind it.",
    DRAW: "The next pass erases all that is not path.",
  },
  depth: {
    SEARCH: "Each pass adds one band of cost to the field around the start.",
    BACK: "Each pass removes half a band. The cursor steps toward the start, and the path follows.",
    DRAW: "The next pass draws the last segment, and erases all that is not path.",
  },
  moves: {
    SEARCH: "The wave spreads from the goal. Each cell that it reaches outputs a move, which serves any start.",
    BACK: "The wave has reached the start. The cursor follows the moves to the goal.",
    DRAW: "The next pass widens the cursor's line into the route.",
  },
  bits: {
    SEARCH: "Each pass redraws the whole scratchpad, one bit per cell, to advance the wave.",
    BACK: "The network takes the goal as reached, and works back from it.",
    DRAW: "The next pass draws the route alone.",
  },
};

export function formatCaption(playback) {
  const { trace, traces, traceIndex, result } = playback;
  if (!trace) return playback.isStreaming ? "Searching…" : "";
  if (playback.isAtResult) {
    const isEarlier = playback.displayedTrace !== traces.at(-1);
    return result.outcome.detail + (isEarlier ? " A wider search found no cheaper route." : "");
  }
  if (playback.isBetweenTraces) return REPEAT_CAPTION;
  return `${traceIndex ? REPEAT_CAPTION : ""} ${describePass(trace)}`.trim();
}

function describePass({ header, currentPass, phases }) {
  const type = header.scratchpad_type;
  if (!type) return "";
  if (!currentPass) return "Each pass reads the scratchpad and a state, and writes the next ones.";
  const skippedBack = !phases.some(({ state }) => state === "BACK");
  if (currentPass.state === "DRAW" && skippedBack && type !== "bits") {
    const endpoint = type === "moves" ? "start" : "goal";
    return `The wave has stopped before the ${endpoint}. DONE without BACK claims that no route exists.`;
  }
  return CAPTIONS[type][currentPass.state] ?? DONE_CAPTION;
}

export function formatCounts({ displayedTrace, traces, isStreaming }) {
  const { header, currentPass, passes } = displayedTrace;
  if (!header.scratchpad_type) return "no looped passes";
  const total = `${passes.at(-1)?.number ?? 0}${isStreaming && displayedTrace === traces.at(-1) ? "…" : ""}`;
  const search = traces.length > 1 ? `search ${traces.indexOf(displayedTrace) + 1} of ${traces.length} · ` : "";
  const progress = `${search}pass ${currentPass?.number ?? 0} of ${total}`;
  const count = currentPass?.activePatches?.length;
  if (count === undefined) return progress;
  return `${progress} · ${count.toLocaleString("en")} active ${count === 1 ? "patch" : "patches"}`;
}

export function describeCell(cell, trace, mapRaster, channel) {
  const raster = trace?.paintedRaster?.contains(cell) ? trace.paintedRaster : mapRaster;
  const fields = [`row ${cell[0]}, column ${cell[1]}`, raster.describeCell(cell)];
  if (trace?.contains(cell)) {
    const { cellState, parent, band } = trace.readCell(cell);
    fields.push(band >= 0 ? "reached" : cellState.label);
    if (parent) fields.push(`${trace.header.scratchpad_type === "moves" ? "move" : "parent"} ${parent[2]}`);
    if (channel) fields.push(channel.describeCell(cell, trace));
  }
  return fields.join(" · ");
}

export function describeKeyboardStroke({ erases }) {
  const [action, key] = erases ? ["Erasing", "E"] : ["Painting a wall", "W"];
  return `${action}: arrows extend it, ${key} finishes, Esc cancels`;
}

// Colours. All come from the server's legend message.
import { createElement, getElement } from "./dom.js";

// The legend's entries for each type of scratchpad, and for a channel of a hidden state.
const ENTRIES = {
  parents: ["open", "closed", "path", "cursor"],
  depth: ["depth", "path", "cursor"],
  bits: ["marked", "path"],
  moves: ["open", "closed", "move", "path", "cursor"],
  hidden: ["hidden", "path"],
};

export const toCssColour = (colour, opacity = 1) => `rgb(${colour.join(" ")} / ${opacity})`;

export const mixColours = (first, second, fraction) =>
  first.map((level, channel) => level + fraction * (second[channel] - level));

/** Returns one pixel of an ImageData, as an element of a Uint32Array over its buffer. */
export const toPixel = (colour) => new Uint32Array(Uint8Array.of(...colour, 255).buffer)[0];

/** Defines the colours as CSS variables, and adds the scratchpad's entries to the legend. */
export function initializeLegend({ colours, cell_states, depth_colours, hidden }) {
  const { style } = document.documentElement;
  for (const [name, colour] of Object.entries(colours)) {
    style.setProperty(`--${name}`, toCssColour(colour));
  }
  document.querySelector("[data-entry=hidden]").append(`−${hidden.saturation} to +${hidden.saturation}`);
  const gradient = depth_colours.map((colour) => toCssColour(colour));
  addEntry("depth", "cost bands", `linear-gradient(90deg, ${gradient})`);
  for (const { id, label, colour } of cell_states.filter((state) => state.colour)) {
    style.setProperty(`--${id}`, toCssColour(colour));
    addEntry(id, label, toCssColour(colour));
  }
}

/** Hides the entries that none of `scratchpadTypes` uses. */
export function filterLegend(scratchpadTypes) {
  const usedIds = scratchpadTypes.flatMap((type) => ENTRIES[type] ?? ["path"]);
  for (const entry of document.querySelectorAll("[data-entry]")) {
    entry.hidden = !usedIds.includes(entry.dataset.entry);
  }
}

function addEntry(id, label, background) {
  const swatch = createElement("i", { className: "swatch" });
  swatch.style.background = background;
  const entry = createElement("li", { hidden: true });
  entry.dataset.entry = id;
  entry.append(swatch, label);
  getElement("legend").append(entry);
}

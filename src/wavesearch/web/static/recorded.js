// The entry point of `wavesearch gif --out search.html`: the player, with one embedded search.
import { getElement } from "./dom.js";
import { inflateBytes } from "./encoding.js";
import { MapRaster } from "./map_raster.js";
import { Pane } from "./pane.js";
import { Viewer } from "./viewer.js";

async function playRecording() {
  document.body.classList.add("is-recorded");
  const recording = await inflateBytes(getElement("recording").textContent);
  const { legend, map, messages, strokes } = JSON.parse(new TextDecoder().decode(recording));
  const [{ start, goal }] = messages;
  const viewer = new Viewer(legend);
  viewer.setMap(map, await MapRaster.fromMessage(map.raster, legend), { start, goal, strokes });
  getElement("painted-entry").hidden = strokes.every(({ erases }) => erases);
  getElement("tagline").textContent = `A recorded search: ${map.title}`;
  viewer.panes.push(new Pane(viewer));
  await viewer.panes[0].playSearch(messages);
  viewer.applyZoom("fit");
}

playRecording();

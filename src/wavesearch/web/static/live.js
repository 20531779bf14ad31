// The entry point of the served page. Each edit updates the URL and repeats each pane's search.
import * as api from "./api.js";
import { getElement, setClickHandler, setDisabledReason, showNotice, withErrorNotice } from "./dom.js";
import { Editor } from "./editor.js";
import { LivePane } from "./live_pane.js";
import { MapRaster } from "./map_raster.js";
import { explainMissingUpload, isMazeKey, isUploadKey, savedMaps, saveMapState, updateMapMenu } from "./saved_maps.js";
import { readUrlState, writeUrlState } from "./url_state.js";
import { Viewer } from "./viewer.js";

const VIEW_DEBOUNCE_MS = 300; // browsers limit how often the URL may change

class LivePage {
  #mapKey = null;
  #link = null; // a URL state that is applied when its map opens, which may take an upload
  #loadCount = 0; // only the most recently requested map is shown
  #keepsView = false; // a view from a link stays as it is until the first edit
  #viewTimer = null;

  constructor(setup) {
    this.setup = setup;
    this.viewer = new Viewer(setup.legend);
    this.editor = this.viewer.editor = new Editor(this.viewer, () => this.#handleEdit());
    getElement("file").accept = setup.suffixes.map((suffix) => suffix.match(/\.\w+$/)[0]).join();
    getElement("prefer").append(...setup.price_models.map((name) => new Option(name, name)));
    this.#updateControls();
    this.#addListeners();
  }

  /** Shows the URL's state. If its map cannot be loaded, the URL stays unchanged. */
  async restoreUrlState() {
    const state = readUrlState();
    const mapKey = state.mapKey ?? this.setup.default_map;
    const planners = state.planners.filter((name) => this.setup.planners.includes(name));
    clearTimeout(this.#viewTimer);
    while (this.viewer.panes.length) this.viewer.panes.pop().remove();
    for (const name of planners.length ? planners : [this.setup.planners[0]]) this.#addPane(name);
    getElement("compare").checked = this.viewer.panes.length > 1;
    this.#link = { ...state, mapKey };
    if (mapKey !== this.#mapKey) {
      this.#mapKey = null;
      this.viewer.setMap();
    }
    await this.#openMap(mapKey, false);
    if (state.prefer && !this.setup.price_models.includes(state.prefer)) {
      throw new Error(`This server has no price model “${state.prefer}”.`);
    }
    const unknownPlanner = state.planners.find((name) => !planners.includes(name));
    if (unknownPlanner) throw new Error(`This server has no planner “${unknownPlanner}”.`);
  }

  #addListeners() {
    const { viewer, editor } = this;
    const getNextMazeKey = () => this.#mapKey.replace(/\d+$/, (seed) => Number(seed) + 1);
    getElement("map").onchange = withErrorNotice(() => this.#openMap(getElement("map").value));
    getElement("shuffle").onclick = withErrorNotice(() => this.#openMap(getNextMazeKey()));
    getElement("prefer").onchange = withErrorNotice(() =>
      this.#openMap(this.#mapKey, true, getElement("prefer").value),
    );
    getElement("open").onclick = () => getElement("file").click();
    getElement("file").onchange = withErrorNotice(() => this.#openFile(getElement("file").files[0]));
    setClickHandler(getElement("undo"), () => editor.undo());
    setClickHandler(getElement("clear"), () => editor.clearStrokes());
    getElement("compare").onchange = () => {
      const otherPlanner = this.setup.planners.find((name) => name !== viewer.panes[0].planner);
      if (getElement("compare").checked) this.#addPane(otherPlanner ?? this.setup.planners[0]);
      else viewer.panes.pop().remove();
      this.#handleEdit();
    };
    viewer.addEventListener("viewchange", () => {
      clearTimeout(this.#viewTimer);
      this.#viewTimer = setTimeout(() => this.#saveState(false), VIEW_DEBOUNCE_MS);
    });
    viewer.addEventListener("result", () => {
      if (this.#keepsView || editor.isEditing || !viewer.hasHiddenDetour) return;
      viewer.applyZoom("fit");
      this.#saveState(false);
    });
    addEventListener("hashchange", ({ newURL }) => {
      history.replaceState(null, "", newURL); // a delayed #saveState may have overwritten it
      withErrorNotice(() => this.restoreUrlState())();
    });
    addEventListener("keydown", (event) => {
      const key = event.key.toLowerCase();
      if (!(event.ctrlKey || event.metaKey) || event.altKey || !["z", "y"].includes(key)) return;
      event.preventDefault();
      if (key === "y" || event.shiftKey) editor.redo();
      else editor.undo();
    });
  }

  #addPane(planner) {
    this.viewer.panes.push(new LivePane(this.viewer, this.setup.planners, planner, () => this.#handleEdit()));
  }

  #getSavedPreference(mapKey) {
    const prefer = (this.#link?.mapKey === mapKey ? this.#link : savedMaps.get(mapKey))?.prefer;
    return this.setup.price_models.includes(prefer) ? prefer : "";
  }

  /** Shows a map with its saved scene. If loading fails, the current map stays. */
  async #openMap(mapKey, isNewEntry = true, prefer = this.#getSavedPreference(mapKey)) {
    const { viewer } = this;
    const loadIndex = ++this.#loadCount;
    let { map, mapRaster } = viewer;
    try {
      if (mapKey !== this.#mapKey || prefer !== map.prefer) {
        showNotice(prefer ? `Computing the prices of ${prefer}…` : "Loading the map…");
        map = await api.fetchMap(mapKey, prefer);
        mapRaster = await MapRaster.fromMessage(map.raster, this.setup.legend);
      }
    } catch (error) {
      if (loadIndex !== this.#loadCount) return;
      this.#updateControls();
      throw explainMissingUpload(error, mapKey, this.#link?.fileName);
    }
    if (loadIndex !== this.#loadCount) return;
    if (isNewEntry) {
      this.editor.finishEdit();
      this.#saveState(false);
    }
    this.#mapKey = mapKey;
    viewer.setMap(map, mapRaster);
    const view = this.#restoreScene(map);
    showNotice(""); // before the view is fitted, since the notice changes the height of the canvas
    if (view) viewer.camera.setView(...view);
    else if (map.fits_full_map) viewer.camera.fitMap(viewer.panes[0].canvas);
    else viewer.applyZoom("fit");
    this.#handleEdit(isNewEntry);
    this.#keepsView = Boolean(view);
  }

  /** Sets the scene of the link, or else the saved one or the default. Returns its view, if any. */
  #restoreScene(map) {
    const mapKey = this.#mapKey;
    const link = this.#link?.mapKey === mapKey ? this.#link : {};
    if (link.mapKey) this.#link = null;
    const { start = map.start, goal = map.goal, strokes = [] } = link;
    const scene = { start, goal, strokes };
    // A restarted server can have another file under the same key.
    const isSameMap = isUploadKey(mapKey) || savedMaps.get(mapKey)?.title === map.title;
    const saved = isSameMap ? savedMaps.get(mapKey) : {};
    this.editor.restoreHistory({ scene, ...saved });
    if (!link.start && !link.goal && !strokes.length) return link.view ?? saved?.view;
    this.editor.navigateTo(scene);
    return link.view;
  }

  async #openFile(file) {
    if (!file) return;
    getElement("file").value = ""; // so that choosing the same file fires "change" again
    const maxBytes = this.setup.max_upload_bytes;
    if (file.size > maxBytes) {
      const hint = "Use `wavesearch serve FILE`.";
      throw new Error(`${file.name} exceeds the upload limit of ${maxBytes / 1e6} MB. ${hint}`);
    }
    showNotice(`Reading ${file.name}…`);
    const linkedKey = this.#mapKey ? "" : (readUrlState().mapKey ?? "");
    const loadIndex = ++this.#loadCount;
    this.#updateControls();
    const mapKey = await api.uploadFile(file);
    saveMapState(mapKey, { ...savedMaps.get(mapKey), title: file.name });
    if (loadIndex !== this.#loadCount) {
      this.#updateControls();
      return showNotice(`${file.name} is ready. Choose it from the list of maps.`);
    }
    await this.#openMap(mapKey, mapKey !== linkedKey);
    if (isUploadKey(linkedKey) && mapKey !== linkedKey) {
      showNotice(`${file.name} differs from the link's file. The Back button returns to the link.`);
    }
  }

  #handleEdit(isNewEntry = true) {
    if (!this.viewer.scene) return;
    this.#keepsView = false;
    const request = { map: this.#mapKey, prefer: this.viewer.map.prefer, ...this.viewer.scene };
    for (const pane of this.viewer.panes) pane.requestSearch(request);
    showNotice("");
    this.#saveState(isNewEntry);
    this.#updateControls();
  }

  #updateControls() {
    const { map, scene } = this.viewer;
    const mapKey = this.#mapKey ?? "";
    updateMapMenu(this.setup.maps, mapKey);
    getElement("shuffle").hidden = !isMazeKey(mapKey);
    getElement("prefer").value = map?.prefer ?? "";
    getElement("preference").hidden = !map?.has_classes || !this.setup.price_models.length;
    const canUndo = scene && this.editor.undoStack.length;
    setDisabledReason(getElement("undo"), canUndo ? "" : "There is no edit to undo on this map.");
    setDisabledReason(getElement("clear"), scene?.strokes.length ? "" : "Nothing is painted on this map.");
  }

  #saveState(isNewEntry) {
    const { map, scene, panes, camera } = this.viewer;
    if (!scene) return;
    const { undoStack, redoStack } = this.editor;
    const [mapKey, view] = [this.#mapKey, [camera.row, camera.column, camera.span]];
    const fileName = isUploadKey(mapKey) ? map.title : null;
    const { title, prefer } = map;
    const planners = panes.map((pane) => pane.planner);
    saveMapState(mapKey, { title, prefer, view, scene, undoStack, redoStack });
    writeUrlState({ mapKey, fileName, prefer, planners, ...scene, view }, isNewEntry);
  }
}

withErrorNotice(async () => new LivePage(await api.fetchSetup()).restoreUrlState())();

// The entry point of the served page. Each edit updates the URL and repeats each pane's search.
import * as api from "./api.js";
import { createElement, getElement, setClickHandler, setDisabledReason, showNotice } from "./dom.js";
import { Editor } from "./editor.js";
import { MapRaster } from "./map_raster.js";
import { isMazeKey, isUploadKey, savedMaps, saveMapState, updateMapMenu } from "./saved_maps.js";
import { readUrlState, writeUrlState } from "./url_state.js";
import { Viewer } from "./viewer.js";

const VIEW_DEBOUNCE_MS = 300; // browsers limit how often the URL may change

const getPlanner = (pane) => pane.getChild(".planner").value;
const withErrorNotice = (action) => () => action().catch((error) => showNotice(error.message, true));

class LivePage {
  #mapKey = null;
  #link = null; // a URL state that is applied when its map opens, which may take an upload
  #abortControllers = new Map(); // pane to the controller of its search
  #loadCount = 0; // only the most recently requested map is shown
  #keepsView = false; // a view from a link stays as it is until the first edit
  #viewTimer = null;

  constructor(setup) {
    this.setup = setup;
    this.viewer = new Viewer(setup.legend);
    this.editor = this.viewer.editor = new Editor(this.viewer, () => this.#handleEdit());
    getElement("file").accept = setup.suffixes.map((suffix) => suffix.match(/\.\w+$/)[0]).join();
    this.#updateControls();
    this.#addListeners();
  }

  /** Shows the URL's state. If its map cannot be loaded, the URL stays unchanged. */
  async restoreUrlState() {
    const state = readUrlState();
    const mapKey = state.mapKey ?? this.setup.default_map;
    const planners = state.planners.filter((name) => this.setup.planners.includes(name));
    clearTimeout(this.#viewTimer);
    while (this.viewer.panes.length) this.#removePane();
    for (const name of planners.length ? planners : [this.setup.planners[0]]) this.#addPane(name);
    getElement("compare").checked = this.viewer.panes.length > 1;
    this.#link = { ...state, mapKey };
    if (mapKey !== this.#mapKey) {
      this.#mapKey = null;
      this.viewer.setMap();
    }
    await this.#openMap(mapKey, false);
    const unknownPlanner = state.planners.find((name) => !planners.includes(name));
    if (unknownPlanner) throw new Error(`This server has no planner “${unknownPlanner}”.`);
  }

  #addListeners() {
    const { viewer, editor } = this;
    const getNextMazeKey = () => this.#mapKey.replace(/\d+$/, (seed) => Number(seed) + 1);
    getElement("map").onchange = withErrorNotice(() => this.#openMap(getElement("map").value));
    getElement("shuffle").onclick = withErrorNotice(() => this.#openMap(getNextMazeKey()));
    getElement("open").onclick = () => getElement("file").click();
    getElement("file").onchange = withErrorNotice(() => this.#openFile(getElement("file").files[0]));
    setClickHandler(getElement("undo"), () => editor.undo());
    setClickHandler(getElement("clear"), () => editor.clearStrokes());
    getElement("compare").onchange = () => {
      const otherPlanner = this.setup.planners.find((name) => name !== getPlanner(viewer.panes[0]));
      if (getElement("compare").checked) this.#addPane(otherPlanner ?? this.setup.planners[0]);
      else this.#removePane();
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
    addEventListener("hashchange", withErrorNotice(() => this.restoreUrlState()));
    addEventListener("keydown", (event) => {
      const key = event.key.toLowerCase();
      if (!(event.ctrlKey || event.metaKey) || event.altKey || !["z", "y"].includes(key)) return;
      event.preventDefault();
      if (key === "y" || event.shiftKey) editor.redo();
      else editor.undo();
    });
  }

  #addPane(planner) {
    const pane = this.viewer.addPane();
    const select = pane.getChild(".planner");
    select.append(...this.setup.planners.map((name) => new Option(name, name)));
    select.value = planner;
    select.onchange = () => this.#handleEdit();
    for (const button of pane.element.querySelectorAll(".downloads button")) {
      setClickHandler(button, withErrorNotice(() => this.#downloadExport(pane, button.value)));
    }
  }

  #removePane() {
    const pane = this.viewer.panes.at(-1);
    this.#abortControllers.get(pane)?.abort();
    this.#abortControllers.delete(pane);
    this.viewer.removePane();
  }

  /** Shows a map with its saved scene. If loading fails, the current map stays. */
  async #openMap(mapKey, isNewEntry = true) {
    const { viewer } = this;
    const loadIndex = ++this.#loadCount;
    let { map, mapRaster } = viewer;
    try {
      if (mapKey !== this.#mapKey) {
        showNotice("Loading the map…");
        map = await api.fetchMap(mapKey);
        mapRaster = await MapRaster.fromMessage(map.raster, this.setup.legend);
      }
    } catch (error) {
      if (loadIndex !== this.#loadCount) return;
      this.#updateControls();
      throw this.#explainMissingUpload(error, mapKey);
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

  /** Returns `error`, or one that asks for the file if the server has dropped that upload. */
  #explainMissingUpload(error, mapKey) {
    if (error.status !== 404 || !isUploadKey(mapKey)) return error;
    const fileName = savedMaps.get(mapKey)?.title ?? this.#link?.fileName ?? "the file of this link";
    const hint = "Choose it again with “Open a file…”: the markers and walls are kept.";
    return new Error(`The server does not have ${fileName}. ${hint}`);
  }

  #handleEdit(isNewEntry = true) {
    if (!this.viewer.scene) return;
    this.#keepsView = false;
    for (const pane of this.viewer.panes) {
      const controller = new AbortController();
      this.#abortControllers.get(pane)?.abort();
      this.#abortControllers.set(pane, controller);
      pane.playSearch(this.#streamSearch(pane, controller.signal), controller.signal);
    }
    showNotice("");
    this.#saveState(isNewEntry);
    this.#updateControls();
  }

  async *#streamSearch(pane, signal) {
    const request = this.#createRequest(pane);
    try {
      yield* api.streamSearch(request, signal);
    } catch (error) {
      throw this.#explainMissingUpload(error, request.map);
    }
  }

  #createRequest(pane) {
    return { map: this.#mapKey, planner: getPlanner(pane), ...this.viewer.scene };
  }

  #updateControls() {
    const { scene } = this.viewer;
    const mapKey = this.#mapKey ?? "";
    updateMapMenu(this.setup.maps, mapKey);
    getElement("shuffle").hidden = !isMazeKey(mapKey);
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
    saveMapState(mapKey, { title: map.title, view, scene, undoStack, redoStack });
    writeUrlState({ mapKey, fileName, planners: panes.map(getPlanner), ...scene, view }, isNewEntry);
  }

  async #downloadExport(pane, format) {
    const fileName = `${getPlanner(pane)}.${format}`;
    const request = this.#createRequest(pane);
    showNotice(`Writing ${fileName}…`);
    const content = await api.fetchExport(format, request).catch((error) => {
      throw this.#explainMissingUpload(error, request.map);
    });
    const href = URL.createObjectURL(content);
    createElement("a", { href, download: fileName }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    showNotice("");
  }
}

withErrorNotice(async () => new LivePage(await api.fetchSetup()).restoreUrlState())();

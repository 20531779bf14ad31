// The last state of each map that this tab has opened, and the menu that lists the maps.
import { createElement, getElement } from "./dom.js";

const STORAGE_KEY = "wavesearch-maps";
const STORED_UNDO_COUNT = 20; // per map; each step holds a whole scene, and storage is limited
const MAZE_KEY = /^(?!file-)(.+)-(\d+)$/; // the type and the seed

export const isUploadKey = (mapKey) => mapKey.startsWith("file-");
export const isMazeKey = (mapKey) => MAZE_KEY.test(mapKey);

/** Map key to { title, prefer, view, scene, undoStack, redoStack }, the most recently used last. */
export const savedMaps = new Map(readStorage());

export function saveMapState(mapKey, state) {
  savedMaps.delete(mapKey);
  savedMaps.set(mapKey, state);
  for (const undoCount of [STORED_UNDO_COUNT, 0]) {
    const truncateStack = (name, value) =>
      name.endsWith("Stack") ? value.slice(Math.max(value.length - undoCount, 0)) : value;
    try {
      return sessionStorage.setItem(STORAGE_KEY, JSON.stringify([...savedMaps], truncateStack));
    } catch {
      // Storage is full or disabled. The states stay in memory, and the current one in the URL.
    }
  }
}

/** Returns `error`, or one that asks for the file if the server has dropped that upload. */
export function explainMissingUpload(error, mapKey, linkedFileName) {
  if (error.status !== 404 || !isUploadKey(mapKey)) return error;
  const fileName = savedMaps.get(mapKey)?.title ?? linkedFileName ?? "the file of this link";
  const hint = "Choose it again with “Open a file…”: the markers and walls are kept.";
  return new Error(`The server does not have ${fileName}. ${hint}`);
}

/** Lists `serverGroups` with the last maze of each type, then uploads and other edited mazes. */
export function updateMapMenu(serverGroups, selectedKey) {
  const savedKeys = [...savedMaps.keys()];
  const getLastKey = (key) =>
    savedKeys.findLast((savedKey) => savedKey.replace(MAZE_KEY, "$1-1") === key) ?? key;
  const groups = Object.entries(serverGroups).map(([label, titles]) =>
    createGroup(label, Object.entries(titles).map(([key, title]) => new Option(title, getLastKey(key)))),
  );
  const listedKeys = groups.flatMap((group) => [...group.children].map(({ value }) => value));
  const options = savedKeys.toSorted().flatMap((key) => {
    const { title, undoStack } = savedMaps.get(key);
    if (isUploadKey(key)) return new Option(title, key);
    const isEditedMaze = isMazeKey(key) && undoStack.length && !listedKeys.includes(key);
    return isEditedMaze ? new Option(`${title} ${key.match(MAZE_KEY)[2]}`, key) : [];
  });
  if (options.length) groups.unshift(createGroup("Opened in this tab", options));
  getElement("map").replaceChildren(...groups);
  getElement("map").value = selectedKey;
}

function createGroup(label, options) {
  const group = createElement("optgroup", { label });
  group.append(...options);
  return group;
}

function readStorage() {
  try {
    return JSON.parse(sessionStorage.getItem(STORAGE_KEY));
  } catch {
    return null; // storage is disabled
  }
}

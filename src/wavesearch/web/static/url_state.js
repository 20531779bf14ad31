// The page's state as the URL fragment, which is never sent to a server:
//   map=blank&planner=frontier&start=9_9&goal=80_80&wall=3_10_40_70_40&view=46_46_94
// A `wall` or `erase` stroke is its width, then the row and column of each point.
// `file` is the name of an uploaded map, so that the page can ask for that file again.
// `prefer` is the name of a price model.

export function readUrlState() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const getTuple = (name, length) => {
    const values = parseIntegers(fields.get(name) ?? "");
    return values.length === length ? values : undefined;
  };
  const strokes = [...fields]
    .filter(([name]) => name === "wall" || name === "erase")
    .map(([name, text]) => createStroke(name === "erase", parseIntegers(text)))
    .filter(({ points }) => points.length);
  return {
    mapKey: fields.get("map"),
    fileName: fields.get("file"),
    prefer: fields.get("prefer") ?? "",
    planners: fields.getAll("planner").slice(0, 2),
    start: getTuple("start", 2),
    goal: getTuple("goal", 2),
    strokes,
    view: getTuple("view", 3),
  };
}

/** With `isNewEntry`, the browser's Back button returns to the previous state. */
export function writeUrlState(state, isNewEntry) {
  const { mapKey, fileName, prefer, planners, start, goal, strokes, view } = state;
  const fields = new URLSearchParams([
    ["map", mapKey],
    ...(fileName ? [["file", fileName]] : []),
    ...(prefer ? [["prefer", prefer]] : []),
    ...planners.map((name) => ["planner", name]),
    ["start", start.join("_")],
    ["goal", goal.join("_")],
    ...strokes.map(({ erases, width, points }) => [
      erases ? "erase" : "wall",
      [width, ...points.flat()].join("_"),
    ]),
    ["view", view.map(Math.round).join("_")],
  ]);
  const fragment = `#${fields}`;
  if (fragment === location.hash) return;
  if (isNewEntry) history.pushState(null, "", fragment);
  else history.replaceState(null, "", fragment);
}

function parseIntegers(text) {
  return /^\d{1,6}(_\d{1,6})*$/.test(text) ? text.split("_").map(Number) : [];
}

function createStroke(erases, [width, ...coordinates]) {
  const getPoint = (_, index) => coordinates.slice(2 * index, 2 * index + 2);
  return { erases, width, points: Array.from({ length: coordinates.length >> 1 }, getPoint) };
}

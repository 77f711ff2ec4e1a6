// What the page shows. It is kept in the URL's fragment, so a link opens on the same thing, and every change is
// a step in the browser's history.

const DEFAULTS = {
  view: "overview",
  from: "", // The selected range, in seconds.
  to: "",
  lane: "", // The selected processes and threads.
  bar: "", // Instead of those three: one bar of the timeline, as KIND.NUMBER.
  show: "", // The stretch of time that the timeline is zoomed to.
  metric: "",
  search: "",
  invert: "",
  zoom: "", // The flame graph's root, as the functions that lead to it.
  fn: "",
  file: "",
  line: "",
  at: "", // The rule of the finding whose evidence the view opens on.
  sort: "",
  theme: "",
};
const state = { ...DEFAULTS };

/** What has been opened, closed or extended. It is in the history, but too long for a link. */
let folds = new Map();

/** The gesture, such as typing, whose changes are all one step while it lasts. */
let gesture = null;
let pendingFragment;
const GESTURE_PAUSE_MS = 1000;

function fragmentOf(some) {
  const changed = Object.keys(DEFAULTS).filter((key) => some[key] !== DEFAULTS[key]);
  return `#${new URLSearchParams(changed.map((key) => [key, some[key]]))}`;
}

function readHistory() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const key in DEFAULTS) state[key] = given.get(key) ?? DEFAULTS[key];
  folds = new Map(history.state ?? []);
  clearTimeout(pendingFragment);
  gesture = null;
}

/** The state with some changes. A bar is selected instead of a range and lanes, not with them. */
function stateWith(changes) {
  const isReselected = ["from", "lane", "bar"].some((key) => key in changes);
  const cleared = { ...(isReselected && { bar: "" }), ...(changes.bar && { from: "", to: "", lane: "" }), ...("view" in changes && { at: "" }) };
  return Object.fromEntries(Object.entries({ ...state, ...cleared, ...changes }).map(([key, value]) => [key, String(value ?? "")]));
}

function writeHistory(method) {
  clearTimeout(pendingFragment);
  history[method]([...folds], "", fragmentOf(state));
}

function endGesture() {
  if (gesture) writeHistory("replaceState");
  gesture = null;
}

/** Changes the state as a step that Back undoes. Changes of one gesture that follow each other are one step. */
function takeStep(changes, gestureName = null) {
  const next = stateWith(changes);
  if (fragmentOf(next) === fragmentOf(state)) return;
  const goesOn = gesture?.name === gestureName && (gestureName === "search" || performance.now() - gesture.atMs < GESTURE_PAUSE_MS);
  if (!goesOn) endGesture();
  Object.assign(state, next);
  gesture = gestureName && { name: gestureName, atMs: performance.now() };
  if (!goesOn) return writeHistory("pushState");
  // Browsers refuse a history that changes at every frame.
  clearTimeout(pendingFragment);
  pendingFragment = setTimeout(() => writeHistory("replaceState"), 300);
}

function go(changes, gestureName = null) {
  takeStep(changes, gestureName);
  render();
}

/** Notes, as a step, that something was opened, closed or extended. The caller shows it. */
function fold(key, value) {
  endGesture();
  folds.set(key, value);
  writeHistory("pushState");
}

/** A key of the state as an index below `length`, or -1. */
function indexIn(text, length) {
  return /^\d+$/.test(text) && Number(text) < length ? Number(text) : -1;
}

let isUnfiltered = false;

/** What `make` gives as if there were no search. */
function unfiltered(make) {
  isUnfiltered = true;
  try {
    return make();
  } finally {
    isUnfiltered = false;
  }
}

/** Tests a text against the search, which is a regular expression if it can be one. Null with no search. */
function searcher() {
  if (!state.search || isUnfiltered) return null;
  const literal = state.search.toLowerCase();
  let pattern = null;
  try {
    pattern = new RegExp(state.search, "i");
  } catch {
    // Then it is only text.
  }
  return (text) => text.toLowerCase().includes(literal) || Boolean(pattern?.test(text));
}

/** The rows that the search finds. `textsOf(row)` gives a text or a list of them. */
function searched(rows, textsOf) {
  const matches = searcher();
  return matches ? rows.filter((row) => [textsOf(row)].flat(Infinity).some((text) => text && matches(String(text)))) : rows;
}

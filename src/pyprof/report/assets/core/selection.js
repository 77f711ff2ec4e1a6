// What is selected: a range of slices on some lanes, or one bar of the timeline.
//
// A selection has the slices from `first` up to `end`, and in `lanes` a flag for each lane, or null for all. That
// of a bar has `bar` too and, if it is exact, `stretches`: by lane, the times that belong to it.

/** What the selection of a bar holds, as in exact_bars.py. */
const COVERS = { slices: 0, meanwhile: 1, stretches: 2 };

let lastSelection = {};

function selection() {
  const key = [state.from, state.to, state.lane, state.bar].join("|");
  if (lastSelection.key !== key) lastSelection = { ...(barSelection() ?? rangeSelection()), key };
  return lastSelection;
}

function rangeSelection() {
  const { step, slices } = data.about;
  const edge = (text, otherwise) => (text && isFinite(text) ? clamp(Math.round((text * 1e9) / step), 0, slices) : otherwise);
  const [first, end] = [edge(state.from, 0), edge(state.to, slices)];
  return end > first ? slicesSelection(first, end, chosenLanes()) : slicesSelection(0, slices, chosenLanes());
}

function slicesSelection(first, end, chosen) {
  const { step, slices, lanes, duration: whole } = data.about;
  const flags = chosen.length ? lanes.map((lane, number) => chosen.includes(number) || chosen.includes(lane.group)) : null;
  const isRange = end - first < slices;
  return { first, end, startNs: first * step, endNs: Math.min(end * step, whole), isRange, lanes: flags, isAll: !isRange && !flags };
}

function barSelection() {
  const [kind, text] = state.bar.split(".");
  const bars = Object.hasOwn(data.bars, kind) && data.bars[kind];
  const number = bars ? indexIn(text, bars.lane.length) : -1;
  if (number < 0) return null;
  const [lane, startNs, covers] = [bars.lane[number], bars.start[number], bars.covers[number]];
  const endNs = startNs + bars.length[number];
  const around = { ...slicesSelection(...slicesAround(startNs, endNs), [lane]), bar: { bars, number, lane, covers } };
  if (covers === COVERS.slices) return around;
  const times = new Map();
  if (covers === COVERS.meanwhile) around.lanes.forEach((isChosen, each) => isChosen && times.set(each, [[startNs, endNs]]));
  const own = bars.stretches;
  for (let row = own.first[number]; row < own.first[number + 1]; row++) {
    if (!times.has(own.lane[row])) times.set(own.lane[row], []);
    times.get(own.lane[row]).push([own.start[row], own.start[row] + own.length[row]]);
  }
  const lanes = data.about.lanes.map((_, each) => each === lane || times.has(each));
  return { ...around, startNs, endNs, isRange: true, lanes, stretches: stretchesByLane(times) };
}

/** For each lane: its `times`, a flag for each slice that they hold `whole`, and their other parts, the `edges`. */
function stretchesByLane(timesOf) {
  const stretches = [];
  for (const [lane, times] of timesOf) {
    const whole = new Uint8Array(data.about.slices);
    stretches[lane] = { times, whole, edges: times.flatMap((stretch) => splitStretch(stretch, whole)) };
  }
  return stretches;
}

/** Flags the slices that a stretch holds whole, and gives what is left of it. As `edges_of` in edges.py. */
function splitStretch([startNs, endNs], whole) {
  const { step, slices } = data.about;
  const [first, end] = [Math.ceil(startNs / step), Math.min(Math.floor(endNs / step), slices)];
  if (first >= end) return [[startNs, endNs]];
  whole.fill(1, first, end);
  return [[startNs, first * step], [end * step, endNs]].filter(([from, to]) => from < to);
}

/** Whether a moment is in one of some stretches, which are in order. */
function holdsMoment(stretches, ns) {
  return stretches[bisect(stretches.length, (at) => stretches[at][1] > ns)]?.[0] <= ns;
}

/** How much of the time between two moments is in them. */
function overlapNs(stretches, startNs, endNs) {
  let total = 0;
  for (let at = bisect(stretches.length, (each) => stretches[each][1] > startNs); stretches[at]?.[0] < endNs; at++) {
    total += Math.min(stretches[at][1], endNs) - Math.max(stretches[at][0], startNs);
  }
  return total;
}

/** A selection with the whole of each process that it touches, for what belongs to no one thread. */
function byProcess(chosen) {
  const groups = new Set(chosenProcesses(chosen));
  const stretches = chosen.stretches && stretchesByLane([...groups].map((group) => [group, [[chosen.startNs, chosen.endNs]]]));
  return { ...chosen, stretches, lanes: chosen.lanes && data.about.lanes.map((lane) => groups.has(lane.group)) };
}

/** Whether it leaves out some work of a process that it touches. */
function isPartOfProcess(chosen) {
  return chosen.bar?.covers === COVERS.stretches || Boolean(chosen.lanes && byProcess(chosen).lanes.some((flag, lane) => flag && !chosen.lanes[lane]));
}

/** A selection without its range, for what has no time axis. */
function timeless(chosen) {
  return { ...chosen, first: 0, end: data.about.slices, stretches: null };
}

/** The lanes of the processes that a selection touches. */
function chosenProcesses(chosen) {
  return [...new Set(data.about.lanes.filter((_, lane) => !chosen.lanes || chosen.lanes[lane]).map((lane) => lane.group))];
}

function chosenLanes() {
  return state.lane.split(",").map((text) => indexIn(text, data.about.lanes.length)).filter((lane) => lane >= 0);
}

/** The part of a selection's range in which one of its processes lived. With all lanes, it is the range. */
function livedNs(chosen) {
  if (!chosen.lanes || chosen.stretches) return chosen.endNs - chosen.startNs;
  const lives = chosenProcesses(chosen).map((lane) => data.about.lanes[lane].lives)
    .flatMap(({ start, end }) => Array.from(start, (ns, at) => [ns, Math.min(end[at], chosen.endNs)]));
  let [total, reached] = [0, chosen.startNs];
  for (const [startNs, endNs] of lives.sort((a, b) => a[0] - b[0])) {
    total += Math.max(endNs - Math.max(startNs, reached), 0);
    reached = Math.max(reached, endNs);
  }
  return total;
}

const NO_SELECTION = { from: "", to: "", lane: "", bar: "" };

/** The change of state that selects some slices. */
function rangeOf(first, end) {
  const seconds = (slice) => String((slice * data.about.step) / 1e9);
  return first <= 0 && end >= data.about.slices ? { from: "", to: "" } : { from: seconds(first), to: seconds(end) };
}

/** The first and the end of the slices that a stretch of time touches. */
function slicesAround(startNs, endNs) {
  const { step, slices } = data.about;
  const first = clamp(Math.floor(startNs / step), 0, slices - 1);
  return [first, clamp(Math.ceil(endNs / step), first + 1, slices)];
}

/** The times of a selection's slices, in words. */
function slicesText({ first, end }) {
  const { step, duration: whole } = data.about;
  return `${moment(first * step, step)} – ${moment(Math.min(end * step, whole), step)}`;
}

/** Says what a figure covers that is read at intervals, and perhaps only for whole processes. */
function polledText(chosen, isByProcess) {
  const words = [isByProcess && isPartOfProcess(chosen) && "whole processes", chosen.isRange && `the readings taken in ${slicesText(chosen)}`];
  return words.some(Boolean) ? `Of ${words.filter(Boolean).join(", by ")}.` : "";
}

function laneTitle(number) {
  const lane = data.about.lanes[number];
  if (lane.rank != null) return `rank ${lane.rank}`;
  return lane.pid != null ? `${lane.name} (pid ${lane.pid})` : lane.tid != null ? `${lane.name} (tid ${lane.tid})` : lane.name;
}

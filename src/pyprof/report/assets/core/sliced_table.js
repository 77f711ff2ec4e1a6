// Sums the tables that sliced_table.py wrote: rows of a slice, a lane, a key and some amounts, in order of time.

const MERGED_NAME = "[others, merged]";

/** Adds one amount of the selected rows into `totals`, by key or by another column. */
function addRows(sliced, name, { first, end, lanes, stretches }, totals, scale = 1, by = "key") {
  const [keys, { lane }, values] = [sliced[by], sliced, sliced.amounts[name]];
  const add = name === "longest" ? (key, value) => (totals[key] = Math.max(totals[key], value)) : (key, value) => (totals[key] += value * scale);
  const isExact = Boolean(stretches && sliced.events);
  for (let slice = first; slice < end; slice++) {
    for (let row = sliced.first[slice], last = sliced.first[slice + 1]; row < last; row++) {
      if (isExact ? stretches[lane[row]]?.whole[slice] : !lanes || lanes[lane[row]]) add(keys[row], values[row]);
    }
  }
  if (isExact) addEvents(sliced.events, name, stretches, by, add);
  return totals;
}

/** The same for the edges of a selection, from the events that edges.py wrote. */
function addEvents(events, name, stretches, by, add) {
  const values = events.amounts[name];
  for (let row = 0, startNs = 0; row < events.gap.length; row++) {
    startNs += events.gap[row];
    const edges = stretches[events.lane[row]]?.edges;
    if (!edges) continue;
    if (name === events.lengthIs) add(events[by][row], overlapNs(edges, startNs, startNs + events.length[row]));
    else if (holdsMoment(edges, startNs)) add(events[by][row], values[row]);
  }
}

/** An object for each key that the selection has: the key, its index, and each amount. */
function totalsByKey(sliced, chosen = selection()) {
  const names = Object.keys(sliced.amounts);
  const totals = names.map((name) => addRows(sliced, name, chosen, new Float64Array(sliced.keys.length)));
  return sliced.keys
    .map((key, index) => ({ key, index, ...Object.fromEntries(names.map((name, at) => [name, totals[at][index]])) }))
    .filter((row) => names.some((name) => row[name]));
}

/** One amount of the selected rows, by lane. */
function byLane(sliced, name, chosen = selection()) {
  return addRows(sliced, name, chosen, new Float64Array(data.about.lanes.length), 1, "lane");
}

/** For each lane that has rows, an amount at `slice * classes + class`. */
function overTime(sliced, name, classes = 1, classOf = () => 0) {
  const series = [];
  const { slices } = data.about;
  const values = sliced.amounts[name];
  for (let slice = 0; slice < slices; slice++) {
    for (let row = sliced.first[slice]; row < sliced.first[slice + 1]; row++) {
      (series[sliced.lane[row]] ??= new Float64Array(slices * classes))[slice * classes + classOf(sliced.key[row])] += values[row];
    }
  }
  return series;
}

/** The sum of some lanes' series, or undefined if none has one. */
function addSeries(series, lanes) {
  const found = lanes.map((lane) => series[lane]).filter(Boolean);
  return found.length < 2 ? found[0] : found[0].map((_, at) => sum(found, (each) => each[at]));
}

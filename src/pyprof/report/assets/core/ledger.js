// Sums the tables that ledger.py wrote: rows of a slice, a lane, a key and some amounts, in order of time.

const MERGED_NAME = "[others, merged]";

/** Adds one amount of the selected rows into `totals`, by key. */
function addRows(ledger, name, { first, end, lanes }, totals, scale = 1) {
  const { key, lane } = ledger;
  const values = ledger.amounts[name];
  for (let row = ledger.first[first], last = ledger.first[end]; row < last; row++) {
    if (lanes && !lanes[lane[row]]) continue;
    if (name === "longest") totals[key[row]] = Math.max(totals[key[row]], values[row]);
    else totals[key[row]] += values[row] * scale;
  }
  return totals;
}

/** An object for each key that the selection has: the key, its index, and each amount. */
function ledgerRows(ledger, chosen = selection()) {
  const names = Object.keys(ledger.amounts);
  const totals = names.map((name) => addRows(ledger, name, chosen, new Float64Array(ledger.keys.length)));
  return ledger.keys
    .map((key, index) => ({ key, index, ...Object.fromEntries(names.map((name, at) => [name, totals[at][index]])) }))
    .filter((row) => names.some((name) => row[name]));
}

/** One amount of the selected rows, by lane. */
function byLane(ledger, name, chosen = selection()) {
  return addRows({ ...ledger, key: ledger.lane }, name, chosen, new Float64Array(data.about.lanes.length));
}

/** For each lane that has rows, an amount at `slice * classes + class`. */
function overTime(ledger, name, classes = 1, classOf = () => 0) {
  const series = [];
  const { slices } = data.about;
  const values = ledger.amounts[name];
  for (let slice = 0; slice < slices; slice++) {
    for (let row = ledger.first[slice]; row < ledger.first[slice + 1]; row++) {
      (series[ledger.lane[row]] ??= new Float64Array(slices * classes))[slice * classes + classOf(ledger.key[row])] += values[row];
    }
  }
  return series;
}

/** The sum of some lanes' series, or undefined if none has one. */
function addSeries(series, lanes) {
  const found = lanes.map((lane) => series[lane]).filter(Boolean);
  return found.length < 2 ? found[0] : found[0].map((_, at) => sum(found, (each) => each[at]));
}

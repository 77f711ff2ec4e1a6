// Which tracks the timeline has. A row is {label, remark, level, lane, tracks}: its tracks lie one above another.

const WAITS = {
  running: { id: "running", title: "Running" },
  gil: { id: "gil", title: "The GIL", texture: "stripes" },
  runnable: { id: "queued", title: "A free CPU", texture: "grid" },
  lock: { id: "lock", title: "A lock", texture: "lines" },
  io: { id: "io", title: "I/O", texture: "backslashes" },
  idle: { id: "idle", title: "Sleep or other", texture: "dots" },
};
const BAR_LOOKS = ["span-1", "span-2", "span-3", "span-4"];
const OPEN_PROCESSES = 3;
const MINOR_SHARE = 0.01;

const cpuOverTime = once(() => {
  const timed = findMetric("cpu")?.timed;
  return timed ? overTime(timed, "value", KINDS.length, kindIndexOfNode) : [];
});

const statesOverTime = once(() => {
  const [source] = THREAD_STATES.sort((a, b) => a.order - b.order);
  if (!source) return { series: [], looks: [] };
  const keyLooks = source.table().keys.map(source.lookOf);
  const looks = source.looks.filter((look) => keyLooks.includes(look));
  const classes = keyLooks.map((look) => looks.indexOf(look));
  return { title: source.title, looks, series: overTime(source.table(), "time", looks.length, (key) => classes[key]) };
});

/** The colour that a name's bars have, since most are too narrow to carry it. */
function barSwatch(bars, name) {
  const number = (bars.numbers ??= new Map(bars.texts.map((text, at) => [text, at]))).get(name);
  return swatch({ id: BAR_LOOKS[number % BAR_LOOKS.length] ?? "marker" });
}

function cpuTrack(lanes, grows) {
  const series = addSeries(cpuOverTime(), lanes);
  const { interval } = data.about;
  return series && stackedTrack({ series, looks: KINDS, height: 24, unitNs: interval, shortestNs: 4 * interval, grows, title: "CPU" });
}

function statesTrack(lane) {
  const { series, looks, title } = statesOverTime();
  return series[lane] && stackedTrack({ series: series[lane], looks, height: 8, title });
}

function laneRows(lane, level) {
  const rows = LANE_ROWS.sort((a, b) => a.order - b.order).map(({ label, leads, track }) => ({ label, leads, level, owner: lane, tracks: [track(lane)] }));
  return rows.filter((row) => row.tracks[0]);
}

const inLane = (lane) => (data.about.lanes.at(-1).group ? ` in ${laneTitle(lane)}` : "");

/** One row for the whole recording, so that it is in sight however many processes there are. */
const lossRow = once(() => {
  const { step, drops } = data.about;
  const losses = LOSSES.flatMap((stretches) => stretches());
  for (let slice = 0, row = 0; row < drops.key.length; row++) {
    while (drops.first[slice + 1] <= row) slice++;
    const [noun, isOwned] = drops.keys[drops.key[row]];
    losses.push([slice * step, (slice + 1) * step, `${counted(drops.amounts.count[row], noun)} dropped${isOwned ? inLane(drops.lane[row]) : ""}`]);
  }
  return losses.length > 0 && { label: "Dropped data", level: 0, isLoss: true, tracks: [lossTrack(losses)] };
});

function processRows(group, threads) {
  const process = data.about.lanes[group];
  const charts = data.charts.filter((chart) => chart.lane === group);
  const isSingle = threads.length === 1 && data.about.lanes[threads[0]].tid != null;
  const cpu = cpuTrack([group, ...threads], !isSingle);
  const polled = !cpu && charts.find((chart) => chart.title === "CPU" && chart.unit === "cores");
  const head = {
    label: process.rank != null ? `rank ${process.rank}` : process.name,
    remark: process.rank != null ? process.name : process.pid,
    level: 0,
    lane: group,
    tracks: [cpu || (polled && chartTrack(polled, 24)), isSingle && statesTrack(threads[0])].filter(Boolean),
  };
  const chartRow = (chart) => ({ label: chart.title, level: 1, owner: group, isMinor: chart.minor, tracks: [chartTrack(chart)] });
  const threadRows = (lane) => {
    const { name, tid } = data.about.lanes[lane];
    const label = name !== process.name ? name : tid === process.pid ? "main thread" : "thread";
    const row = { label, remark: tid, level: 1, lane, tracks: [cpuTrack([lane], tid == null), statesTrack(lane)].filter(Boolean) };
    return isSingle ? laneRows(lane, 1) : [row, ...laneRows(lane, 2)];
  };
  const body = once(() =>
    [...charts.filter((chart) => chart !== polled).map(chartRow), ...laneRows(group, 1), ...threads.flatMap(threadRows)]);
  const always = process.rank != null ? body().filter((row) => row.leads?.()).slice(0, 1) : [];
  if (always.length) head.tracks.push(...always[0].tracks);
  return { head, body: () => body().filter((row) => !always.includes(row)) };
}

const processGroups = once(() => {
  const threadsOf = new Map();
  data.about.lanes.forEach(({ group }, lane) => (group === lane ? threadsOf.set(lane, []) : threadsOf.get(group).push(lane)));
  const isLed = LANE_ROWS.some((row) => row.leads?.());
  // The shells and small tools of a build or a server would push the busy processes out of sight.
  const cpuOf = (group) => data.about.lanes[group].cpu ?? 0;
  const least = isLed ? 0 : MINOR_SHARE * sum([...threadsOf.keys()], cpuOf);
  const isMinor = ([group]) => group > 0 && data.about.lanes[group].rank == null && cpuOf(group) < least;
  const ordered = [...threadsOf].sort((one, other) => isMinor(one) - isMinor(other));
  const areFew = (groups) => groups.length <= OPEN_PROCESSES && !isLed;
  const opened = [ordered, ordered.filter((each) => !isMinor(each))].find(areFew) ?? [];
  return ordered.map((each) => ({ ...processRows(...each), startsOpen: opened.includes(each) }));
});

const withMinorTracks = () => Boolean(folds.get("minor tracks"));

/** A process opens by itself for a selection that would be hidden in it, and the first for the minor tracks. */
function isGroupOpen(group) {
  const { bar } = selection();
  const isWanted = bar ? !group.head.tracks.some((track) => track.barAt) && data.about.lanes[bar.lane].group === group.head.lane
    : chosenLanes().some((lane) => lane !== group.head.lane && data.about.lanes[lane].group === group.head.lane);
  return folds.get(`tracks ${group.head.lane}`) ?? (group.startsOpen || isWanted || (withMinorTracks() && group === processGroups()[0]));
}

function timelineRows() {
  const rows = processGroups().flatMap((group) => [
    { ...group.head, group },
    ...(isGroupOpen(group) ? group.body().filter((row) => withMinorTracks() || !row.isMinor) : []),
  ]);
  let top = 0;
  return [lossRow(), ...rows].filter(Boolean).map((row) => {
    const inner = sum(row.tracks, (track) => track.height + 1) - 1;
    const height = Math.max(inner + 5, row.lane == null ? 20 : 26);
    top += height;
    return { ...row, top: top - height, height, padding: Math.ceil((height - inner) / 2) };
  });
}

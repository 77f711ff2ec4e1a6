// What threads waited for, where, and who held the GIL meanwhile.

const REASONS = {
  gil: "The GIL", lock: "A lock", sleep: "Sleep", file: "File I/O", network: "The network", pipe: "A pipe",
  terminal: "The terminal", child: "A child", runnable: "A free CPU", stopped: "SIGCONT", other: "Something else", unknown: "Not known",
};

const IO_REASONS = ["file", "network", "pipe", "terminal"];
const lookOfReason = (reason) => WAITS[IO_REASONS.includes(reason) ? "io" : reason] ?? WAITS.idle;

THREAD_STATES.push({ title: "Waiting for", order: 1, looks: Object.values(WAITS), lookOf: lookOfReason, table: () => data.waiting.reasons });

THREAD_COLUMNS.push(() => {
  const waited = byLane(data.waiting.reasons, "time");
  return numberColumn("waited", "Waiting", duration, (row) => waited[row.lane]);
});

METRIC_SUMS.push((metrics) => {
  const [cpu, waiting] = ["cpu", "waiting"].map((name) => metrics.find((metric) => metric.name === name));
  const parts = [[waiting, 1], ...(cpu ? [[cpu, data.about.interval]] : [])];
  if (waiting) metrics.splice(metrics.indexOf(waiting), 0, { name: "wall", title: "Wall time", unit: "ns", timed: true, parts });
});

VIEWS.push({
  id: "waiting",
  title: "Waiting",
  icon: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2zM8 4.8V8l2.2 1.5",
  order: 10,
  tools: [],
  render() {
    const reasons = totalsByKey(data.waiting.reasons);
    const runningNs = findMetric("cpu") ? profileOf(findMetric("cpu")).total * data.about.interval : 0;
    const waitedFor = (look) => sum(reasons.filter((row) => lookOfReason(row.key) === look), (row) => row.time);
    const wallNs = runningNs + sum(reasons, (row) => row.time);
    const places = totalsByKey(data.waiting.places).map((row) => ({ ...row, reason: row.key?.[0], frame: row.key?.[1] }));
    const holders = totalsByKey(data.waiting.holders);
    const reasonOf = (row) => REASONS[row.reason] ?? "";
    const reasonCell = (row) => row.reason && el("span.code-label", swatch(lookOfReason(row.reason)), reasonOf(row));
    return el(".page",
      card(`Wall time of ${selection().lanes ? "the selected" : "all"} threads`, duration(wallNs), splitBar(Object.values(WAITS).map((look) => [look, look === WAITS.running ? runningNs : waitedFor(look)]))),
      card("Where they waited", "by the program's own innermost line", table({
        id: "waits",
        rows: places,
        sortBy: "time",
        most: 15,
        columns: [
          frameColumn("name", "Where", (row) => row.frame, "waiting", true),
          textColumn("reason", "Waits for", reasonOf, reasonCell),
          shareColumn("time", "Time", duration, wallNs),
        ],
      })),
      holders.length > 0 && evidenceOf(["gil"], card("Who held the GIL meanwhile", "by that thread's last stack", table({
        id: "holders",
        rows: holders,
        sortBy: "time",
        most: 10,
        columns: [
          frameColumn("name", "Holder", (row) => row.key, "cpu", true),
          shareColumn("time", "Others waited", duration, waitedFor(WAITS.gil)),
        ],
      }))));
  },
});

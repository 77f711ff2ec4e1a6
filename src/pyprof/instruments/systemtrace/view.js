// System calls by name, the longest one by one, and the totals of scheduling and faults.

const TRACE_POLL_NS = 1e8;
const SCHEDULING = { running: WAITS.running, runnable: { ...WAITS.runnable, title: "Ready to run" }, blocked: { ...WAITS.idle, title: "Blocked" } };

THREAD_STATES.push({
  title: "State",
  order: 2,
  looks: Object.values(SCHEDULING),
  lookOf: (key) => SCHEDULING[key] ?? SCHEDULING.runnable,
  table: () => data.systemtrace.states,
});

LANE_ROWS.push({
  label: "System calls",
  order: 3,
  track: (lane) => barsTrack(data.bars.syscalls, lane, { noun: "call", looks: ["call"], deepest: 1 }),
});

/** A call with no row of its own counts at the next poll, which may be a little after the selection. */
function polledCallsText(chosen) {
  const [first, end] = slicesAround(chosen.startNs, chosen.endNs + 2 * TRACE_POLL_NS);
  const polled = sum(byLane(data.systemtrace.timed, "polled", { first, end, lanes: chosen.lanes }));
  return polled ? `${counted(polled, "quick call")} in or just after it came too fast to be timed, and are placed only to a tenth of a second.` : "";
}

METRIC_REMARKS.push((metric, chosen) => metric.name === "syscalls" && chosen.isRange && remarkOn("polled-calls", polledCallsText(chosen)));

VIEWS.push({
  id: "syscalls",
  title: "System calls",
  icon: "M2 5.5h11L10.5 3M14 10.5H3L5.5 13",
  order: 12,
  tools: [],
  render() {
    const chosen = selection();
    const rows = !chosen.isRange ? totalsByKey(data.systemtrace.calls)
      : totalsByKey(data.systemtrace.timed).map((row) => ({ ...row, time: row.time + row.polledTime }));
    const polled = chosen.isRange && `, as polled in ${slicesText(chosen)}`;
    const others = totalsByKey(data.systemtrace.others);
    const total = (name, ...kinds) => sum(others.filter((row) => kinds.includes(row.key)), (row) => row[name]);
    const timeNs = sum(rows, (row) => row.time);
    const name = (row) => row.key ?? MERGED_NAME;
    return el(".page",
      tiles(
        ["Calls", count(sum(rows, (row) => row.count)), counted(sum(rows, (row) => row.errors), "error")],
        ["Time in calls", duration(timeNs), `of ${chosen.lanes ? "the selected" : "all"} threads, waiting included`],
        ["Run queue", duration(total("time", "runnable", "preempted")), `waiting for a CPU${polled || ""}`],
        ["Page faults", count(total("count", "minor-fault", "major-fault")), `${count(total("count", "major-fault"))} major${polled || ""}`]),
      el(".pair", card("By call", chosen.isRange && `A call counts where it starts; its time is the part that is selected. ${polledCallsText(chosen)}`, table({
        id: "syscalls",
        rows,
        sortBy: "time",
        most: 12,
        columns: [
          textColumn("name", "Call", name),
          shareColumn("time", "Time", duration, timeNs),
          numberColumn("count", "Calls", count),
          numberColumn("errors", "Errors", count, (row) => row.errors || null),
          !chosen.isRange && numberColumn("each", "Each", duration, (row) => row.time / Math.max(row.count, 1)),
          numberColumn("longest", "Longest", duration, (row) => row.longest || null),
        ],
      })),
      longestBarsCard(data.bars.syscalls, "longest-calls", "Call", "syscalls")));
  },
});

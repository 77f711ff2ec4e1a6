// The processes and their threads.

VIEWS.push({
  id: "processes",
  title: "Processes",
  order: 30,
  tools: [],
  render() {
    const chosen = selection();
    const { lanes, interval, instruments } = data.about;
    const cpu = findMetric("cpu");
    const samples = cpu && byLane(chosen.isRange ? cpu.timed : cpu.whole, "value", chosen);
    const ofGroup = new Float64Array(lanes.length);
    samples?.forEach((value, lane) => (ofGroup[lanes[lane].group] += value));
    const sampled = (values) => cpu && shareColumn("samples", "Sampled CPU", (value) => duration(value * interval), sum(samples), (row) => values[row.lane]);
    const all = lanes.map((lane, number) => ({ ...lane, lane: number }));
    const isAlive = (row) => row.start == null || (row.start <= chosen.endNs && row.start + row.life >= chosen.startNs);
    const processes = chosenProcesses(chosen).map((lane) => all[lane]).filter(isAlive);
    const threads = all.filter((row) => row.group !== row.lane && (!chosen.lanes || chosen.lanes[row.lane]) && isAlive(all[row.group]));
    const label = (remark) => (row) => link({ lane: row.lane }, { class: "code-label", title: remark(row) }, el("span.name", row.name), el("span.place", remark(row)));
    const inProcess = (row) => `in ${laneTitle(row.group)}`;
    const remark = isPartOfProcess(chosen) ? `${cpu ? "Sampled CPU is of the selection. The rest is" : "These are"} of whole processes.`
      : `recorded with ${instruments.map((name) => `-${name}`).join(" ")}`;
    const ending = (row) => (row.pid == null ? "" : row.status != null ? `exit ${row.status}` : row.ended ? "ended" : "running");
    return el(".page",
      card("Processes", remark, table({
        id: "processes",
        rows: processes,
        sortBy: cpu ? "samples" : chosen.isRange ? "id" : "cpu",
        thenBy: (row) => row.cpu ?? 0,
        most: 20,
        columns: [
          { ...numberColumn("id", "ID", String, (row) => row.id ?? Infinity), rises: true, cell: (row) => row.id },
          { ...textColumn("name", "Process", (row) => row.name, label((row) => row.command)), texts: (row) => [row.name, row.command, row.pid, ending(row)] },
          numberColumn("pid", "pid", String),
          sampled(ofGroup),
          !chosen.isRange && numberColumn("cpu", "CPU", duration, undefined, "As the kernel counted it"),
          !chosen.isRange && numberColumn("life", "Wall", duration),
          numberColumn("rss", chosen.isRange ? "Peak RSS, as polled" : "Peak RSS", size, (row) => peakRss(row.lane, chosen)),
          { id: "status", title: "End", value: (row) => row.status, cell: (row) => el(row.status ? "span.failure" : "span.muted", ending(row)) },
        ],
      })),
      threads.length > 0 && card("Threads", null, table({
        id: "threads",
        rows: threads,
        sortBy: cpu ? "samples" : "tid",
        most: 20,
        columns: [
          { ...textColumn("name", "Thread", (row) => row.name, label(inProcess)), texts: (row) => [row.name, row.tid, inProcess(row)] },
          numberColumn("tid", "tid", String),
          sampled(samples),
          ...THREAD_COLUMNS.map((column) => column()),
        ],
      })));
  },
});

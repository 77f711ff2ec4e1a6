// The program's own spans, by name, and the longest one by one.

LANE_ROWS.push({
  label: "Spans",
  order: 1,
  track: (lane) => data.spans && barsTrack(data.bars.spans, lane, { noun: "span", looks: BAR_LOOKS }),
});

LOSSES.push(() => (data.spans?.gaps ?? []).map(([lane, start, end, events]) => [start, end, `${counted(events, "span event")} missing${inLane(lane)}`]));

VIEWS.push({
  id: "spans",
  title: "Spans",
  icon: "M2 3.5h12M4 8h6M6 12.5h7",
  order: 11,
  tools: [],
  isAvailable: () => Boolean(data.spans),
  render() {
    const chosen = selection();
    return el(".page",
      data.spans.causes.length > 0 && causesCard(chosen),
      el(".pair", spanNamesCard(chosen), longestBarsCard(data.bars.spans, "longest-spans", "Span")));
  },
});

function spanLabel(name, remark) {
  return el("span.code-label", barSwatch(data.bars.spans, name), el("span.name", { title: name }, name), el("span.place", remark));
}

/** The totals by name within one bar. Slices are too coarse for that, so they are summed from the bars. */
function spansInBar(chosen) {
  const [bars, rows] = [data.bars.spans, new Map()];
  for (const bar of barsIn(bars, chosen).filter((each) => bars.length[each])) {
    const [name, startNs, lengthNs] = [bars.texts[bars.name[bar]], bars.start[bar], bars.length[bar]];
    if (!rows.has(name)) rows.set(name, { name, time: 0, count: 0, longest: 0 });
    const row = rows.get(name);
    row.time += Math.min(startNs + lengthNs, chosen.endNs) - Math.max(startNs, chosen.startNs);
    if (startNs >= chosen.startNs) Object.assign(row, { count: row.count + 1, longest: Math.max(row.longest, lengthNs) });
  }
  return [...rows.values()];
}

function spanNamesCard(chosen) {
  const { isAll } = chosen;
  const rows = chosen.stretches ? spansInBar(chosen)
    : totalsByKey(data.spans.names).map((row) => ({ ...row, ...data.spans.whole[row.index], name: row.key?.[0] ?? MERGED_NAME }));
  const longest = highest(rows, (row) => row.time);
  const kind = (row) => [row.key?.[1] === "async" && "async", isAll && row.open && `${count(row.open)} open at the end`].filter(Boolean).join(", ");
  const merged = chosen.stretches && sum(byLane(data.bars.spans.merged, "count", byProcess(chosen)));
  const remark = !isAll && `A span counts where it starts; its time is the part that is selected.${
    merged ? ` At least this much: ${counted(merged, "short span")} of the process in ${slicesText(chosen)} are not listed.` : ""}`;
  return card("By name", remark, table({
    id: "spans",
    rows,
    sortBy: "time",
    most: 20,
    columns: [
      { ...textColumn("name", "Span", (row) => row.name, (row) => spanLabel(row.name, kind(row))), texts: (row) => [row.name, kind(row)] },
      numberColumn("count", "Count", count),
      { ...numberColumn("time", "Time", duration), cell: (row) => el("span.share", el("span.amount", duration(row.time)), meter(row.time, longest)) },
      isAll && numberColumn("own", "Own", duration, undefined, "Without the spans inside it"),
      isAll && numberColumn("median", "Median", duration),
      isAll && numberColumn("high", "99%", duration),
      numberColumn("longest", "Longest", duration, (row) => (row.count ? row.longest : null)),
    ],
  }));
}

function causesCard(chosen) {
  const worst = (row) => row.worst != null && link({ bar: `spans.${row.worst}`, view: "flame", metric: row.metric, zoom: "", search: "" },
    { title: "Show what it spent its time on" }, duration(data.bars.spans.length[row.worst]));
  return card("Why the slowest are slow", `What they spend time on, and typical ones do not${chosen.isAll ? "" : ", over the whole recording"}.`, table({
    id: "causes",
    rows: data.spans.causes,
    sortBy: "span", // Within a name they keep their order, which has a span's own work first.
    most: 6,
    columns: [
      textColumn("span", "Span", (row) => row.name, (row) => spanLabel(row.name)),
      textColumn("doing", "Time goes to", (row) => row.doing, (row) => row.doing),
      optionalFrameColumn("name", "Where", (row) => row.frame, (row) => row.metric, true),
      { ...numberColumn("spans", "Explains", count), cell: (row) => `${count(row.spans)} of ${count(row.slowest)} slowest` },
      numberColumn("time", "In those", duration, undefined, "The median of the spans that it explains"),
      numberColumn("typical", "In a typical one", duration),
      { id: "worst", title: "The worst", value: (row) => data.bars.spans.length[row.worst], cell: worst },
    ],
  }));
}

// The program's own spans, by name, and the longest one by one.

VIEWS.push({
  id: "spans",
  title: "Spans",
  order: 11,
  tools: ["search"],
  isAvailable: () => Boolean(data.spans),
  render() {
    const { isAll } = selection();
    const rows = ledgerRows(data.spans.names).map((row) => ({ ...row, ...data.spans.whole[row.index], name: row.key?.[0] ?? MERGED_NAME }));
    const longest = highest(rows, (row) => row.time);
    const label = (row) => el("span.code-label", barSwatch(data.spans.bars, row.name), el("span.name", { title: row.name }, row.name),
      el("span.place", [row.key?.[1] === "async" && "async", row.open && `${count(row.open)} open at the end`].filter(Boolean).join(", ")));
    return el(".page.pair",
      card("By name", !isAll && "A span counts where it starts; its time is the part that is selected.", table({
        id: "spans",
        rows: searched(rows, (row) => row.name),
        sortBy: "time",
        most: 20,
        columns: [
          textColumn("name", "Span", (row) => row.name, label),
          numberColumn("count", "Count", count),
          { ...numberColumn("time", "Time", duration), cell: (row) => el("span.share", el("span.amount", duration(row.time)), meter(row.time, longest)) },
          isAll && numberColumn("own", "Own", duration, undefined, "Without the spans inside it"),
          isAll && numberColumn("median", "Median", duration),
          isAll && numberColumn("high", "99%", duration),
          numberColumn("longest", "Longest", duration, (row) => (row.count ? row.longest : null)),
        ],
      })),
      longestBarsCard(data.spans.bars, "longest-spans", "Span"));
  },
});

/** The longest bars that touch the selection. A name selects that bar's range and lane. */
function longestBarsCard(bars, id, noun, metric) {
  const [chosen, matches] = [selection(), searcher()];
  const named = bars.texts.map((text) => !matches || matches(text));
  const rows = [...bars.lane.keys()]
    .filter((bar) => (named[bars.name[bar]] || named[bars.detail[bar]]) && (!chosen.lanes || chosen.lanes[bars.lane[bar]])
      && bars.start[bar] < chosen.endNs && bars.start[bar] + bars.length[bar] >= chosen.startNs)
    .sort((a, b) => bars.length[b] - bars.length[a])
    .slice(0, 1000);
  const name = (bar) => bars.texts[bars.name[bar]];
  const select = (bar) => link({ ...rangeAround(bars.start[bar], bars.start[bar] + bars.length[bar]), lane: bars.lane[bar] }, { class: "code-label" },
    el("span.name", name(bar)), el("span.place", { title: bars.texts[bars.detail[bar]] }, bars.texts[bars.detail[bar]]));
  const caller = (bar) => (bars.frame[bar] ? frameText(bars.frame[bar] - 1) : "");
  return card("The longest", "Choose one to select its range and its thread.", table({
    id,
    rows,
    sortBy: "length",
    most: 10,
    columns: [
      textColumn("name", noun, name, select),
      bars.frame.some(Boolean) && textColumn("where", "Called from", caller, (bar) => bars.frame[bar] > 0 && frameLabel(bars.frame[bar] - 1, metric)),
      textColumn("lane", "On", (bar) => laneTitle(bars.lane[bar]), (bar) => el("span.muted", laneTitle(bars.lane[bar]))),
      numberColumn("start", "Start", (ns) => moment(ns, data.about.step), (bar) => bars.start[bar]),
      numberColumn("length", "Length", duration, (bar) => bars.length[bar]),
    ],
  }));
}

// The calls that -calls counted: every function, and for one of them each call into it and out of it.

VIEWS.push({
  id: "calls",
  title: "Exact calls",
  icon: "M6 2.5 5 13.5M11 2.5l-1 11M3 6h10.5M2.5 10H13",
  order: 6,
  tools: [],
  overviewCard: mostTimeCard,
  isAvailable: () => Boolean(data.calls),
  isTimeless: () => true,
  render() {
    const [chosen, found] = [timeless(selection()), foundFunctions()];
    const all = totalsByKey(data.calls.functions, chosen).map((row) => ({ ...row, fn: row.key }));
    const rows = all.filter((row) => !found || found[row.fn]);
    const current = rows.find((row) => String(row.fn) === state.fn) ?? rows.filter((row) => row.fn != null).sort((a, b) => b.own - a.own)[0];
    const columns = [
      functionColumn("calls"),
      numberColumn("count", "Calls", count),
      resumedColumn(all),
      shareColumn("own", "Own", duration, sum(all, (row) => row.own)),
      numberColumn("total", "Total", duration, undefined, "With all that it calls"),
    ];
    return el(".panes",
      el(".pane", { "data-scroll": "calls" }, table({ id: "calls", rows, columns, sortBy: "own", isCurrent: (row) => row === current,
        searches: false, empty: found ? NO_MATCH : undefined })),
      current && el("aside.pane.details", callDetails(current, chosen)));
  },
});

function resumedColumn(rows) {
  return rows.some((row) => row.resumed) && numberColumn("resumed", "Resumed", count, (row) => row.resumed || null, "Times that a generator or coroutine went on");
}

/** A total holds a recursive call once, in the outermost; the longest is of one run, from a resumption to a yield. */
function averageFact({ count: calls, recursive, resumed, total, longest }) {
  const runs = calls + resumed - recursive;
  const label = `Each ${recursive ? "outermost " : ""}${resumed ? "start or resumption" : "call"}`;
  return runs > 0 && [label, `${duration(total / runs)} on average, ${duration(longest)} at most`];
}

function callDetails(row, chosen) {
  const { frames } = data.code;
  const calls = totalsByKey(data.calls.calls, chosen).filter(({ key }) => key).map((call) => ({ ...call, site: call.key[0], callee: call.key[1] }));
  const listed = (id, rows, first, empty) =>
    table({ id, rows, sortBy: "total", most: 12, searches: false, empty, columns: [first, numberColumn("count", "Calls", count), resumedColumn(rows), numberColumn("total", "Time", duration)] });
  const caller = ({ site }) => functionLabel(frames.fn[site], frames.line[site], { fn: frames.fn[site], search: "" });
  const callee = (call) => link({ fn: call.callee, search: "" }, { class: "code-label" }, badge(call.callee), el("span.name", nameOf(call.callee)),
    el("span.place", frames.line[call.site] > 0 && `on line ${frames.line[call.site]}`));
  const { removed, missed } = data.calls;
  return [
    functionHeading(row.fn, facts(
      ["Calls", count(row.count) + (row.recursive && !row.resumed ? `, of which ${count(row.recursive)} recursive` : "")],
      row.resumed > 0 && ["Resumed", counted(row.resumed, "time")],
      averageFact(row))),
    listed("callers", calls.filter((call) => call.callee === row.fn), textColumn("name", "Called from", ({ site }) => frameText(site), caller), "No counted function calls it."),
    listed("callees", calls.filter((call) => frames.fn[call.site] === row.fn), textColumn("name", "Calls", (call) => nameOf(call.callee), callee), "It calls no counted function."),
    el("p.empty.remark", `Times are wall time, less the ${duration(removed)} that counting cost${chosen.lanes ? " in all processes" : ""}.`, missed > 0 && ` ${counted(missed, "call")} could not be counted.`),
  ];
}

function mostTimeCard() {
  const rows = totalsByKey(data.calls.functions, timeless(selection()));
  return card("Wall time", "by function, over the whole recording", table({
    id: "hottest",
    rows: searched(rows.filter((row) => row.key != null), (row) => functionTexts(row.key)).sort((a, b) => b.own - a.own).slice(0, 8),
    sortBy: "own",
    searches: false,
    empty: state.search ? NO_MATCH : undefined,
    columns: [
      textColumn("name", "Function", (row) => nameOf(row.key), (row) => functionLabel(row.key, 0, { view: "calls", fn: row.key, search: "" })),
      numberColumn("count", "Calls", count),
      shareColumn("own", "Own", duration, sum(rows, (row) => row.own)),
    ],
  }));
}

// The first view: findings in plain words, the main figures, and what the recording lost.

VIEWS.push({
  id: "overview",
  title: "Overview",
  order: 0,
  tools: [],
  render: () => el(".page",
    el(".columns",
      el(".stack", findingsCard(), notesCard()),
      el(".stack", overviewTiles(), data.stacks ? hottestCard() : availableViews().find((view) => view.overviewCard)?.overviewCard()))),
});

function findingsCard() {
  const list = searched(data.findings.list, (each) => [each.topic, each.words.map((word) => word.code ?? word).join(""), each.detail, each.source]);
  const item = (finding) => link({ ...NO_SELECTION, search: "", zoom: "", fn: "", file: "", line: "", at: finding.rule, ...finding.link }, { class: "finding", "data-rule": finding.rule },
    el("span.topic", finding.topic),
    el("span.finding-body",
      el("strong", finding.words.map((word) => (typeof word === "string" ? word : el("code", word.code)))),
      el("span.detail", finding.detail.split(/(?<= )(-[a-z]+)/).map((part, at) => (at % 2 ? el("code.flag", part) : part))),
      finding.source && el("code.quoted", highlighted(finding.source))),
    icon("arrow"));
  return card("Findings", selection().isAll ? null : "of the whole recording",
    list.length ? el(".findings", list.map(item)) : emptyNote(data.findings.list.length ? NO_MATCH : "Nothing stands out: no one function, wait or growth takes a large share of this recording."));
}

function notesCard() {
  const note = (kind) => (text) => el(`li.${kind}`, icon(kind), el("span", text));
  const merged = data.merged.length ? ["This recording is large, so some detail is merged. Totals are exact.", ...data.merged] : [];
  if (!data.about.caveats.length && !merged.length) return null;
  return card("Before you trust these figures", !selection().isAll && "of the whole recording", el("ul.notes", { id: "notes" }, searched(data.about.caveats, String).map(note("warning")), searched(merged, String).map(note("note"))));
}

/** The highest RSS of a process's polls in the selection or, over the whole recording, the kernel's own figure. */
function peakRss(lane, chosen) {
  const chart = data.charts.find((each) => each.lane === lane && each.title === "Memory (RSS)");
  const polled = chart?.values.filter((_, at) => !chosen.isRange || (chart.times[at] >= chosen.startNs && chart.times[at] <= chosen.endNs)) ?? [];
  return Math.max(highest(polled), chosen.isRange ? 0 : (data.about.lanes[lane].rss ?? 0)) || null;
}

function overviewTiles() {
  const chosen = selection();
  const { lanes, interval } = data.about;
  const wallNs = livedNs(chosen);
  const samples = findMetric("cpu") && profileOf(findMetric("cpu")).total;
  const groups = chosenProcesses(chosen);
  const cpuNs = samples != null ? samples * interval : !chosen.isRange && !isPartOfProcess(chosen) && sum(groups, (lane) => lanes[lane].cpu ?? 0);
  const rss = highest(groups, (lane) => peakRss(lane, chosen) ?? 0);
  const processes = sum(groups, (lane) => lanes[lane].processes);
  const stackless = samples > 0 && profileOf(findMetric("cpu")).stackless();
  const isLife = wallNs < chosen.endNs - chosen.startNs || (isPartOfProcess(chosen) && !chosen.isRange);
  const wallRemark = isLife ? `while ${processes > 1 ? "the processes" : "the process"} ran` : chosen.isRange ? `of ${duration(data.about.duration)}` : counted(processes, "process", "processes");
  const rssRemark = [processes > 1 ? "largest RSS" : "RSS", isPartOfProcess(chosen) && "of the process", chosen.isRange && "as polled"];
  return tiles(
    ["Wall time", duration(wallNs), wallRemark],
    (samples != null || cpuNs > 0) && ["CPU time", duration(cpuNs), samples != null ? counted(samples, "sample") + (stackless ? `, ${count(stackless)} with no stack` : "") : "from the kernel"],
    cpuNs > 0 && wallNs > 0 && ["Cores busy", (cpuNs / wallNs).toFixed(2), "on average"],
    rss > 0 && ["Peak memory", size(rss), rssRemark.filter(Boolean).join(" ")]);
}

function hottestCard() {
  const profile = profileOf(allMetrics()[0]);
  const values = profile.byKind();
  const [found, chosen] = [foundFunctions(), selection()];
  const rows = profile.functions().filter((row) => row.own && (!found || found[row.fn])).sort((a, b) => b.own - a.own).slice(0, 8);
  const remarks = [
    chosen.isRange && !profile.metric.timed && ", over the whole recording",
    remarkOn(null, metricRemark(profile.metric, chosen)),
    METRIC_REMARKS.map((remark) => remark(profile.metric, chosen)),
  ];
  return card(profile.metric.title, ["by the function that was innermost", remarks],
    profile.total > 0 && splitBar(KINDS.map((kind, at) => [kind, values[at]])),
    table({
      id: "hottest",
      rows,
      sortBy: "own",
      searches: false,
      empty: found ? NO_MATCH : undefined,
      columns: [
        textColumn("name", "Function", (row) => nameOf(row.fn), (row) => functionLabel(row.fn, 0, { view: "functions", fn: row.fn, metric: "", search: "" })),
        shareColumn("own", "Own", (value) => profile.amount(value), profile.total),
      ],
    }));
}

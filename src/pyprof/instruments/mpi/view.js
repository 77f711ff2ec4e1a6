// An MPI job: who was waited for, each rank's balance, who sends how much to whom, and the calls.

LANE_ROWS.push({
  label: "MPI",
  order: 2,
  leads: () => Boolean(data.mpi), // A rank's calls say more than its CPU does, since it spins while it waits.
  track: (lane) => data.mpi && barsTrack(data.bars.mpi, lane, { noun: "MPI call", looks: BAR_LOOKS, deepest: 2 }),
});

VIEWS.push({
  id: "mpi",
  title: "MPI",
  icon: "M2.5 2.5h11v11h-11zM2.5 8h11M8 2.5v11",
  order: 9,
  tools: [],
  isAvailable: () => Boolean(data.mpi),
  render() {
    const chosen = byProcess(selection());
    const { ranks: columns, delays, sizes, matrix, ending } = data.mpi;
    const all = Array.from(columns.rank, (_, at) => Object.fromEntries(Object.entries(columns).map(([name, values]) => [name, values[at]])));
    const ranks = all.map((row) => ({ ...row, outside: Math.max(row.running - row.inside, 0) })).filter((row) => !chosen.lanes || chosen.lanes[row.lane]);
    const whole = chosen.isRange ? "over the whole recording" : null;
    const ofJob = chosen.isAll ? null : `of all ranks${chosen.isRange ? ", over the whole recording" : ""}`;
    const jobCards = [
      ranks.length > 0 && mpiTiles(ranks, whole),
      ending.length > 0 && evidenceOf(["stuck", "aborted"], endingCard(ending, ofJob)),
      delays.length > 0 && evidenceOf(["late-rank"], delaysCard(delays, ofJob)),
      el(".columns",
        ranks.length > 0 && ranksCard(ranks, whole),
        el(".stack", matrix.bytes.some(Boolean) && matrixCard(ofJob), sizes.length > 0 && sizesCard(sizes, ofJob))),
    ];
    const calls = evidenceOf(["in-mpi"], mpiCallsCard(chosen));
    return el(".page",
      remarkOn("mpi-covers", isPartOfProcess(selection()) && "These figures are of whole ranks."),
      chosen.isRange ? [calls, jobCards] : [jobCards, calls]);
  },
});

function mpiTiles(ranks, whole) {
  const [inside, running] = [sum(ranks, (row) => Math.min(row.inside, row.running)), sum(ranks, (row) => row.running)];
  const [mean, most] = [(running - inside) / ranks.length, highest(ranks, (row) => row.outside)];
  return tiles(
    ["Ranks", ranks.length < data.mpi.size ? `${count(ranks.length)} of ${count(data.mpi.size)}` : count(ranks.length), data.mpi.library],
    ["Time in MPI", share(inside, running), whole ?? `${duration(inside)} of ${duration(running)}`],
    mean > 0 && ["Imbalance", `${(most / mean).toFixed(2)}×`, `the most time outside MPI, to the mean${whole ? `, ${whole}` : ""}`],
    ["Sent", size(sum(ranks, (row) => row.sent)), whole ?? "point to point"]);
}

/** A rank may have kept the others waiting by sleeping, which only wall time shows. */
const rankMetric = () => (findMetric("wall") ? "wall" : "cpu");

function endingCard(rows, remark) {
  return card("Calls that never returned", remark, table({
    id: "ending",
    rows,
    sortBy: "time",
    most: 5,
    columns: [
      textColumn("call", "Call", (row) => row.call),
      textColumn("ranks", "Ranks in it", (row) => row.ranks),
      optionalFrameColumn("site", "Called from", (row) => row.site, rankMetric()),
      textColumn("name", "Why", (row) => row.reason, (row) => row.reason),
      numberColumn("time", "In it for", duration),
    ],
  }));
}

function delaysCard(delays, whole) {
  const label = (row) => link({ ...rangeOf(...slicesAround(...row.longest)), lane: row.lane, view: data.stacks ? "flame" : "mpi", metric: rankMetric(), zoom: "", search: "" },
    { title: "Show what it did during the longest wait" }, `rank ${row.rank}`);
  const knownFrameColumn = (id, title) => {
    const column = optionalFrameColumn(id, title, (row) => row[id], rankMetric());
    return { ...column, cell: (row) => column.cell(row) || el("span.muted", "not known") };
  };
  return card("Who the others waited for", whole, table({
    id: "delays",
    rows: delays,
    sortBy: "waited",
    most: 3,
    columns: [
      { id: "rank", title: "Rank", value: (row) => row.rank, cell: label, texts: (row) => `rank ${row.rank}`, rises: true },
      knownFrameColumn("meanwhile", "It was mostly in"),
      textColumn("call", "They waited in", (row) => row.call),
      knownFrameColumn("site", "Called from"),
      numberColumn("waiters", "Ranks", count),
      numberColumn("waited", "Waited", duration, undefined, "Summed over the ranks that waited"),
    ],
  }));
}

function ranksCard(ranks, whole) {
  const longest = highest(ranks, (row) => row.running);
  const part = (look, ns) => el("span", { "data-texture": look.texture, style: { width: `${(100 * ns) / longest}%`, "background-color": `var(--${look.id})` } });
  const [outside, inside] = [{ id: "python", title: "Outside MPI" }, { id: "span-2", title: "In MPI", texture: "backslashes" }];
  const balance = (row) => el(".split-bar.balance", part(outside, row.outside), part(inside, row.running - row.outside));
  return card("Balance", [legend([outside, inside]), whole], table({
    id: "ranks",
    rows: ranks,
    sortBy: ranks.length > 16 ? "outside" : "rank",
    most: 16,
    columns: [
      { id: "rank", title: "Rank", value: (row) => row.rank, cell: (row) => link({ lane: row.lane }, {}, String(row.rank)), texts: (row) => [`${row.rank}`, `rank ${row.rank}`], rises: true },
      { id: "name", title: "Its run", value: (row) => String(row.running).padStart(20), cell: balance, texts: () => [], isText: true },
      numberColumn("outside", "Outside", duration),
      numberColumn("inside", "In MPI", duration),
      numberColumn("sent", "Sent", size),
      numberColumn("received", "Received", size),
    ],
  }));
}

function sizesCard(sizes, remark) {
  const title = (row) => (row.least ? `${size(row.least)} to under ${size(2 * row.least)}` : "Empty");
  return card("Message sizes", remark ?? "of all ranks", table({
    id: "sizes",
    rows: sizes,
    sortBy: "least",
    columns: [
      { id: "least", title: "Size", value: (row) => row.least, cell: title, texts: title, rises: true },
      shareColumn("count", "Messages", count, sum(sizes, (row) => row.count)),
      numberColumn("bytes", "Bytes", size),
    ],
  }));
}

/** The totals hold every call. A range can only be summed from the calls that are listed one by one. */
function mpiCallsCard(chosen) {
  const { totals, listed, unlisted } = data.mpi;
  const rows = totalsByKey(chosen.isRange ? listed : totals, chosen).map((row) => ({ ...row, call: row.key?.[0] ?? MERGED_NAME, site: row.key?.[1] }));
  const remark = chosen.isRange && unlisted > 0 && `At least this much: ${counted(unlisted, "quick call")} of the job have no time of their own.`;
  return card(chosen.isRange ? "Calls in this range" : "Calls", remark, table({
    id: "mpi",
    rows,
    sortBy: "time",
    most: 12,
    columns: [
      textColumn("call", "Call", (row) => row.call, (row) => el("span.code-label", barSwatch(data.bars.mpi, row.call), el("span.name", row.call))),
      optionalFrameColumn("name", "Called from", (row) => row.site, rankMetric(), true),
      shareColumn("time", "Time", duration, sum(rows, (row) => row.time)),
      numberColumn("count", "Calls", count),
      numberColumn("bytes", "Bytes", size, (row) => row.bytes || null),
      numberColumn("longest", "Longest", duration, (row) => (row.count ? row.longest : null)),
    ],
  }));
}

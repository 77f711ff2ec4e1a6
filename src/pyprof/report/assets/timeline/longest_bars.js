// The table of the longest bars of a timeline track, for any view that has such a track.

const MOST_LONGEST_BARS = 1000;

/** The numbers of the bars that touch a selection. */
function barsIn(bars, chosen) {
  const { bar: selected, stretches, lanes } = chosen;
  const isOwned = (bar) => {
    for (let above = bar + 1; above; above = bars.parent[above - 1]) if (above - 1 === selected.number) return true;
    return false;
  };
  const hasFamily = stretches && selected.bars === bars && selected.covers === COVERS.stretches;
  return [...bars.lane.keys()].filter((bar) => {
    const [lane, startNs, endNs] = [bars.lane[bar], bars.start[bar], bars.start[bar] + bars.length[bar]];
    if (startNs >= chosen.endNs || Math.max(endNs, startNs + 1) <= chosen.startNs) return false;
    // A bar that has stretches of its own belongs to the one that it began inside, wherever it ran.
    if (hasFamily && bars.covers[bar] === COVERS.stretches) return isOwned(bar);
    if (selected?.covers === COVERS.stretches) return (hasFamily && isOwned(bar)) || holdsMoment(stretches[lane]?.times ?? [], startNs);
    return !lanes || lanes[lane];
  });
}

/** The longest bars that touch the selection. A name selects that bar. */
function longestBarsCard(bars, id, noun, metric, chosen = selection()) {
  const [name, detail] = [bars.name, bars.detail].map((numbers) => (bar) => bars.texts[numbers[bar]]);
  const select = (bar) => link({ bar: `${bars.id}.${bar}` }, { class: "code-label" },
    el("span.name", { title: name(bar) }, name(bar)), el("span.place", { title: detail(bar) }, detail(bar)));
  const columns = [
    { ...textColumn("name", noun, name, select), texts: (bar) => [name(bar), detail(bar)] },
    bars.frame.some(Boolean) && optionalFrameColumn("where", "Called from", (bar) => (bars.frame[bar] ? bars.frame[bar] - 1 : null), metric),
    textColumn("lane", "On", (bar) => laneTitle(bars.lane[bar]), (bar) => el("span.muted", laneTitle(bars.lane[bar]))),
    numberColumn("start", "Start", (ns) => moment(ns, data.about.step), (bar) => bars.start[bar]),
    numberColumn("length", "Length", duration, (bar) => bars.length[bar]),
  ].filter(Boolean);
  const all = barsIn(bars, chosen).sort((a, b) => bars.length[b] - bars.length[a]);
  const rows = [];
  for (let at = 0; at < all.length && rows.length < MOST_LONGEST_BARS; at += MOST_LONGEST_BARS) rows.push(...foundRows(all.slice(at, at + MOST_LONGEST_BARS), columns));
  const remark = `Choose one to select it.${chosen.isRange ? " These touch the selection, and have their whole lengths." : ""}`;
  const isCurrent = (bar) => chosen.bar?.bars === bars && chosen.bar.number === bar;
  return card("The longest", remark, table({ id, rows, columns, sortBy: "length", most: 10, isCurrent, searches: false, empty: all.length ? NO_MATCH : undefined }));
}

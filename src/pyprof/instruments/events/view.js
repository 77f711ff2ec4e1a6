// The totals of hardware and software events.

VIEWS.push({
  id: "counters",
  title: "Counters",
  icon: "M3 13.5v-5M8 13.5v-11M13 13.5v-8",
  order: 13,
  tools: [],
  render() {
    const chosen = selection();
    const rows = totalsByKey(data.counters, byProcess(chosen));
    const isClock = (row) => /^(task|cpu)-clock/.test(row.key);
    const isScaled = (row) => row.running < row.enabled;
    const value = (row) => (!isScaled(row) ? row.count : row.running ? Math.round((row.count * row.enabled) / row.running) : null);
    const spell = (row) => (value(row) == null ? "not counted" : (isScaled(row) ? "~" : "") + (isClock(row) ? duration : count)(value(row)));
    const seconds = livedNs(chosen) / 1e9;
    // Over a few readings, a rate would say more about where they fell than about the program.
    const hasRate = seconds > 0 && (!chosen.isRange || seconds >= 1);
    return el(".page.narrow", card("Events", !chosen.isAll && `${polledText(chosen, true)} Counters are read ten times a second.`, table({
      id: "counters",
      rows,
      sortBy: "name",
      columns: [
        textColumn("name", "Event", (row) => row.key),
        { id: "count", title: "Count", value, cell: spell },
        hasRate && numberColumn("rate", "Per second", count, (row) => (isClock(row) || value(row) == null ? null : value(row) / seconds)),
        rows.some(isScaled) && numberColumn("share", "Counted for", (part) => share(part, 1), (row) => row.running / (row.enabled || 1), "The rest is scaled up from this"),
      ],
    })));
  },
});

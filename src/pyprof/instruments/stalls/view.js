// The stalls of event loops: a track beneath each loop's thread, and the longest one by one.

LANE_ROWS.push({
  label: "Loop blocked",
  order: 0,
  track: (lane) => data.bars.stalls && barsTrack(data.bars.stalls, lane, { noun: "stall", looks: BAR_LOOKS, deepest: 1 }),
});

VIEWS.push({
  id: "stalls",
  title: "Event loop",
  icon: "M13.5 8a5.5 5.5 0 1 1-1.8-4.1M12 1.5V4.2H9.3M6.8 6.2v3.6M9.2 6.2v3.6",
  order: 10.5,
  tools: [],
  isAvailable: () => Boolean(data.bars.stalls),
  render: () => el(".page", longestBarsCard(data.bars.stalls, "longest-stalls", "Stall", "waiting")),
});

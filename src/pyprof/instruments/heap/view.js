// Allocations and leaks, by the program's own innermost line.

const HEAP_READINGS = "The heap is read at intervals, so a range's edges are no sharper than those.";
const HEAP_METRICS = ["lost", "peak", "held", "allocated"];

METRIC_REMARKS.push((metric) => metric.unit === "bytes" && data.heap?.heaps.some((heap) => heap.step)
  && el("span.remark", { id: "estimate" }, icon("note"), "Estimated from samples. Memory has the errors."));
METRIC_REMARKS.push((metric, chosen) => metric.name === "allocated" && chosen.isRange && !ownValuesOf(metric, chosen)
  && remarkOn("heap-readings", HEAP_READINGS));

VIEWS.push({
  id: "memory",
  title: "Memory",
  icon: "M2 4.5h12v6H2zM4.5 10.5V13M8 10.5V13M11.5 10.5V13M5.5 7v1M10.5 7v1",
  order: 8,
  tools: [],
  isAvailable: () => Boolean(data.heap),
  render() {
    const chosen = byProcess(selection());
    const isChosen = (each) => !chosen.lanes || chosen.lanes[each.lane];
    const heaps = data.heap.heaps.filter(isChosen);
    const growths = data.heap.growths.filter(isChosen);
    const lines = totalsByKey(data.heap.lines, timeless(chosen));
    const own = allocatedInBar(selection());
    if (own) return el(".page", tiles(heapTile("Allocated", own, "allocated")), ownAllocationsCard(own), heapRemarks(heaps));
    const changes = chosen.isRange && totalsByKey(data.heap.changes, chosen);
    return el(".page",
      remarkOn("heap-covers", polledText(selection(), true)),
      heapTiles(lines, changes, heaps),
      growths.length > 0 && evidenceOf(["growing"], growthsCard(growths, chosen)),
      changes ? changesCard(changes) : heapLinesCard(lines, heaps),
      rssCards(data.heap.surveys.filter(isChosen), chosen),
      heapRemarks(heaps));
  },
});

/** By line, what the selected bar allocated. Null if that is not known. */
function allocatedInBar(chosen) {
  const own = ownValuesOf({ name: "allocated" }, chosen);
  if (!own) return null;
  const rows = Array.from({ length: own.first[chosen.bar.number + 1] - own.first[chosen.bar.number] }, (_, at) => own.first[chosen.bar.number] + at);
  return Array.from(Map.groupBy(rows, (row) => own.frame[row]), ([key, some]) =>
    ({ key, allocated: sum(some, (row) => own.value[row]), allocatedVariance: sum(some, (row) => own.variance[row]) }));
}

function ownAllocationsCard(rows) {
  return card("By line, in this span", "Clear the selection for what is held or lost.", table({
    id: "heap",
    rows,
    sortBy: "allocated",
    most: 25,
    columns: [heapLineColumn("allocated"), heapColumn(rows, "allocated", "Allocated")],
  }));
}

/** The truth is within this of an estimate, 19 times in 20. */
function heapError(rows, measure) {
  return 2 * Math.sqrt(sum(rows, (row) => row[`${measure}Variance`]) * data.heap.varianceUnit);
}

function heapTile(label, rows, measure, remark) {
  const error = heapError(rows, measure);
  return [label, size(sum(rows, (row) => row[measure])), [error > 0 && `± ${size(error)}`, remark].filter(Boolean).join(" · ")];
}

function heapTiles(lines, changes, heaps) {
  const tile = (label, measure, rows = lines) =>
    heapTile(label, rows, measure, rows === lines && (changes ? "whole recording" : counted(sum(rows, (row) => row[`${measure}Blocks`]), "block")));
  return tiles(
    tile("Allocated", "allocated", changes || lines),
    changes ? ["Change in what is held", signedSize(sum(changes, (row) => row.change))] : tile("Short-lived", "short_lived"),
    tile(heaps.length > 1 ? "Sum of the peaks" : "Held at the peak", "peak"),
    tile("Held at the end", "held"),
    data.heap.hasLeaks && (heaps.some((heap) => heap.isScanned) ? tile("Lost", "lost") : ["Lost", "not known", "there was no scan"]));
}

function signedSize(bytes) {
  return (bytes < 0 ? "−" : bytes ? "+" : "") + size(Math.abs(bytes));
}

function heapColumn(rows, measure, title, hint) {
  const most = highest(rows, (row) => row[measure]);
  const cell = (row) => {
    const [error, blocks] = [heapError([row], measure), row[`${measure}Blocks`]];
    const remark = [error > 0 && `± ${size(error)}`, blocks && counted(blocks, "block")].filter(Boolean).join(", ");
    const text = (error > row[measure] / 4 ? "~" : "") + size(row[measure]);
    const source = row.key != null && findMetric(measure) && sourceLink(data.code.frames.fn[row.key], data.code.frames.line[row.key]);
    const figure = !row[measure] ? el("span.muted", "–") : source ? link({ ...source, metric: measure }, { class: "figure" }, text) : text;
    return el("span.share", { title: remark }, figure, meter(row[measure], most));
  };
  return { id: measure, title, hint, value: (row) => row[measure], cell };
}

function heapLineColumn(metric) {
  return frameColumn("name", "Line", (row) => row.key, metric, true);
}

function heapLinesCard(rows, heaps) {
  const sortBy = rows.some((row) => row.lost) ? "lost" : "peak";
  // A line leads to the metric that put it where it is in the table.
  const metricOf = (row) => [askedSort("heap").id, ...HEAP_METRICS].find((name) => HEAP_METRICS.includes(name) && row[name]) ?? "allocated";
  return card("By line", "with the library code that it calls", table({
    id: "heap",
    rows,
    sortBy,
    thenBy: (row) => row.peak + row.allocated / 2 ** 40,
    most: 25,
    columns: [
      heapLineColumn(metricOf),
      heapColumn(rows, "allocated", "Allocated"),
      heapColumn(rows, "short_lived", "Short-lived", "Freed within a tenth of a second"),
      heapColumn(rows, "peak", "At the peak"),
      heapColumn(rows, "held", "At the end", "Not freed by the end, whether lost or not"),
      heaps.some((heap) => heap.isScanned) && heapColumn(rows, "lost", "Lost", "Nothing points to it any more"),
    ],
  }));
}

function changesCard(rows) {
  return card("By line, in this range", HEAP_READINGS, table({
    id: "heap",
    rows,
    sortBy: "allocated",
    most: 25,
    columns: [heapLineColumn("allocated"), heapColumn(rows, "allocated", "Allocated"), numberColumn("change", "Change in what is held", signedSize)],
  }));
}

function growthsCard(growths, chosen) {
  return card("Keeps growing", chosen.isRange && "over the whole recording", table({
    id: "growths",
    rows: growths,
    sortBy: "rate",
    most: 5,
    columns: [
      frameColumn("name", "Line", (row) => row.frame, "held", true),
      data.heap.heaps.length > 1 && textColumn("lane", "Process", (row) => laneTitle(row.lane)),
      { id: "grown", title: "Grew by", value: (row) => row.grown, cell: (row) => el("span.share", size(row.grown), sparkline(row.points)) },
      numberColumn("rate", "Rate", (rate) => `${size(rate)}/s`),
    ],
  }));
}

/** What the RSS of the largest of the selected processes consisted of, at each moment at which it was surveyed. */
function rssCards(surveys, chosen) {
  const lane = surveys.toSorted((a, b) => b.rss - a.rss)[0]?.lane;
  const remark = [
    surveys.some((survey) => survey.lane !== lane) && `of the largest process, ${laneTitle(lane)}. Select another to see its own.`,
    chosen.isRange && "This is one moment, whatever the range.",
  ].filter(Boolean).join(" ");
  return surveys.filter((survey) => survey.lane === lane).map((survey, at) =>
    evidenceOf(at ? [] : ["fragmentation", "pool"], card(`RSS ${survey.moment}: ${size(survey.rss)}`, remark,
      table({
        id: `rss-${at}`,
        rows: survey.parts,
        sortBy: "resident",
        columns: [textColumn("name", "Part", ([, words]) => words), shareColumn("resident", "Resident", size, survey.rss, ([bytes]) => bytes)],
      }),
      survey.absent.map(([bytes, words]) => el("p.empty.remark", `${size(bytes)} ${words}.`)),
      survey.lines.length > 0 && table({
        id: `rss-lines-${at}`,
        rows: survey.lines.map(([frame, resident, untouched, pinned]) => ({ frame, resident, untouched, pinned })),
        sortBy: "resident",
        columns: [
          frameColumn("name", "Line", (row) => row.frame, "held", true),
          numberColumn("resident", "Resident", size),
          numberColumn("untouched", "Untouched", size, undefined, "Reserved, but not resident"),
          numberColumn("pinned", "Pins about", size, undefined, "Free memory in the arenas that its blocks keep from being given back"),
        ],
      }))));
}

function sparkline(points) {
  const canvas = el("canvas", { "aria-hidden": true });
  const context = prepare(canvas, 120, 18);
  const most = highest(points, ([, value]) => value) || 1;
  for (const [time, value] of points) context.lineTo(1 + (118 * time) / data.about.duration, 17 - (16 * Math.max(value, 0)) / most);
  Object.assign(context, { strokeStyle: colour("level"), lineWidth: 1.5 }).stroke();
  return canvas;
}

function heapRemarks(heaps) {
  const step = highest(heaps, (heap) => heap.step);
  const unscanned = data.heap.hasLeaks ? heaps.filter((heap) => !heap.isScanned).length : 0;
  return el("p.remark", [
    step > 0 && `A figure with ± is an estimate, from a sample every ${size(step)}; ~ marks one whose error passes a quarter.`,
    heaps.some((heap) => heap.beginning !== "launch") && "Blocks from before an attach or a fork are not counted.",
    unscanned > 0 && `What is lost is not known for ${counted(unscanned, "process", "processes")}.`,
  ].filter(Boolean).join(" "));
}

// Source with heat per line. A bundle holds the lines that its stacks name, and those around them.

VIEWS.push({
  id: "source",
  title: "Source",
  order: 4,
  tools: ["metric"],
  isAvailable: () => Boolean(data.stacks) && data.code.sources.length > 0,
  render() {
    const profile = profileOf();
    const lines = lineCosts(profile);
    const hottest = lines.filter((row) => row.own).sort((a, b) => b.own - a.own);
    const asked = indexIn(state.file, data.code.paths.length);
    const readable = [...hottest, ...lines].filter((row) => sourceTexts().has(row.file));
    const file = asked > 0 ? asked : (readable.find((row) => kindOf(row.fn).id !== "library") ?? readable[0])?.file;
    if (file == null) return emptyNote("No line in this selection has its source in the bundle.");
    const inFile = lines.filter((row) => row.file === file);
    const fn = indexIn(state.fn, data.code.functions.name.length);
    const isOfFile = asked > 0 && data.code.functions.file[fn] === file;
    const line = askedLine(file) ?? (isOfFile ? hottestLineOf(profile, fn) : (hottest.find((row) => row.file === file) ?? inFile[0])?.line);
    const label = ({ fn, file, line }) => link({ file, line }, { class: "code-label", title: fullPlaceOf(fn, line), "data-focus": `line-${file}-${line}` },
      badge(fn), el("span.name", placeOf(fn, line)), el("span.place", nameOf(fn)));
    return el(".panes",
      heatListing(profile, file, line, inFile),
      el("aside.pane.details", { "data-scroll": "lines" }, table({
        id: "lines",
        rows: hottest,
        sortBy: "own",
        most: 50,
        isCurrent: (row) => row.file === file && row.line === line,
        columns: [
          {
            ...textColumn("name", "Hottest lines", (row) => placeOf(row.fn, row.line), label),
            texts: (row) => [functionTexts(row.fn, row.line), sourceTexts().get(row.file)?.get(row.line)?.trim()],
          },
          shareColumn("own", "Own", (value) => profile.amount(value), profile.total),
        ],
      })));
  },
});

/** From its own frames, since a lambda or a comprehension shares its line with the function around it. */
function hottestLineOf(profile, fn) {
  const [tree, { frames }] = [frameTree(), data.code];
  const isOwn = (frame) => frames.fn[frame] === fn && frames.line[frame] > 0;
  const totals = tree.holding(tree.totals(profile.ownByFrame), frames.fn.length, (node) => (isOwn(tree.label[node]) ? tree.label[node] : -1));
  const most = highest(totals);
  return most ? frames.line[totals.indexOf(most)] : data.code.functions.line[fn];
}

/** Numbers each pair of a file and a line, and gives the number of each frame, or -1. */
const lineTable = once(() => {
  const [lines, numbers] = [[], new Map()];
  const ofFrame = Int32Array.from(data.code.frames.fn, (fn, frame) => {
    const [file, line] = [data.code.functions.file[fn], data.code.frames.line[frame]];
    if (!file || !line || kindOf(fn).id === "builtin") return -1;
    if (!numbers.has(`${file}:${line}`)) numbers.set(`${file}:${line}`, lines.push({ file, line, fn }) - 1);
    return numbers.get(`${file}:${line}`);
  });
  return { lines, ofFrame, hasText: lines.map(({ file, line }) => Boolean(sourceTexts().get(file)?.has(line))) };
});

/** As in analysis/lines.py: a stack is its innermost Python line's own, and that of a native line beneath it. */
function lineCosts(profile) {
  const [tree, { lines, ofFrame, hasText }] = [frameTree(), lineTable()];
  const totals = tree.holding(tree.totals(profile.ownByFrame), lines.length, (node) => ofFrame[tree.label[node]]);
  const own = new Float64Array(lines.length);
  const [python, sourced, native] = [0, 1, 2].map(() => new Int32Array(tree.size).fill(-1));
  for (let node = 1; node < tree.size; node++) {
    const [frame, above] = [tree.label[node], tree.parent[node]];
    const number = ofFrame[frame];
    if (isPython(data.code.frames.fn[frame])) {
      python[node] = number;
    } else {
      python[node] = python[above];
      sourced[node] = hasText[number] ? number : sourced[above];
      native[node] = number >= 0 ? number : native[above];
    }
    const beneath = python[node] < 0 && sourced[node] < 0 ? native[node] : sourced[node];
    if (python[node] >= 0) own[python[node]] += profile.ownByFrame[node];
    if (beneath >= 0) own[beneath] += profile.ownByFrame[node];
  }
  return lines.map((line, at) => ({ ...line, own: own[at], total: totals[at] })).filter((row) => row.total);
}

function heatListing(profile, file, current, rows) {
  const costs = new Map(rows.map((row) => [row.line, row]));
  const [mostOwn, mostTotal] = [highest(rows, (row) => row.own), highest(rows, (row) => row.total)];
  const figure = (column, value, most) => el("td.heat", { "data-column": column, "data-value": value, title: value ? profile.describe(value) : null,
    style: { "--heat": value ? 0.12 + (0.88 * value) / most : 0 } }, value > 0 && share(value, profile.total));
  const decorate = (line) => {
    const { own, total } = costs.get(line) ?? { own: 0, total: 0 };
    return { cells: [figure("total", total, mostTotal), figure("own", own, mostOwn)], style: { "--heat": own / (mostOwn || 1) } };
  };
  return listing({ file, texts: sourceTexts().get(file) ?? new Map(), line: current, wanted: costs.keys(), headings: ["Total", "Own"], decorate });
}

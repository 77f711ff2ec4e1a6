// Source with heat per line. A bundle holds the lines that its stacks name, and those around them.

const MOST_LISTED_LINES = 4000;
const TOKENS = new RegExp([
  /(?<comment>#(?!\s*(?:include|define|if|endif|else|pragma)\b).*|\/\*.*?(?:\*\/|$)|(?<=^\s*|[;{}]\s*)\/\/.*)/,
  /(?<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')/,
  /(?<keyword>\b(?:and|as|assert|async|await|break|case|class|const|continue|def|del|do|elif|else|except|finally|fn|for|from|func|if|import|in|is|lambda|let|not|or|pass|raise|return|static|struct|switch|try|while|with|yield|None|True|False)\b)/,
  /(?<number>\b\d[\w.]*)/,
].map((pattern) => pattern.source).join("|"), "g");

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
    const ofFunction = inFile.filter((row) => String(row.fn) === state.fn).sort((a, b) => b.total - a.total);
    const line = (asked > 0 && (Number(state.line) || ofFunction[0]?.line)) || (hottest.find((row) => row.file === file) ?? inFile[0])?.line;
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
          textColumn("name", "Hottest lines", (row) => placeOf(row.fn, row.line), label),
          shareColumn("own", "Own", (value) => profile.amount(value), profile.total),
        ],
      })));
  },
});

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

function highlighted(text) {
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(TOKENS)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    parts.push(text.slice(done, match.index), el(`span.token-${kind}`, match[0]));
    done = match.index + match[0].length;
  }
  return [...parts, text.slice(done)];
}

function heatListing(profile, file, current, rows) {
  const costs = new Map(rows.map((row) => [row.line, row]));
  const [mostOwn, mostTotal] = [highest(rows, (row) => row.own), highest(rows, (row) => row.total)];
  const figure = (column, value, most) => el("td.heat", { "data-column": column, "data-value": value, title: value ? profile.describe(value) : null,
    style: { "--heat": value ? 0.12 + (0.88 * value) / most : 0 } }, value > 0 && share(value, profile.total));
  return listing(file, sourceTexts().get(file) ?? new Map(), current, costs.keys(), ["Total", "Own"], (line) => {
    const { own, total } = costs.get(line) ?? { own: 0, total: 0 };
    return { cells: [figure("total", total, mostTotal), figure("own", own, mostOwn)], style: { "--heat": own / (mostOwn || 1) } };
  });
}

/** A file's text, and those of `wanted` lines that have none. `decorate(line)` gives a row's cells and attributes. */
function listing(file, texts, current, wanted, headings, decorate) {
  const all = [...new Set([...texts.keys(), ...wanted])].sort((a, b) => a - b);
  const from = clamp(all.indexOf(current) - MOST_LISTED_LINES / 2, 0, Math.max(all.length - MOST_LISTED_LINES, 0));
  const lines = all.slice(from, from + MOST_LISTED_LINES);
  const gap = (text) => el("tr.gap", el("td", { colspan: headings.length + 1 }), el("td.text", text));
  const rows = lines.flatMap((line, at) => {
    const { cells, ...attributes } = decorate(line);
    const text = texts.has(line) ? highlighted(texts.get(line)) : el("span.muted", "(this line's text is not in the bundle)");
    const row = el("tr", { "data-line": line, "aria-current": line === current ? "true" : null, ...attributes }, cells, el("td.number", line), el("td.text", text));
    return at && line > lines[at - 1] + 1 ? [gap(`⋯ ${counted(line - lines[at - 1] - 1, "line")}`), row] : [row];
  });
  if (lines.length < all.length) rows.push(gap(`Only the ${count(lines.length)} lines around this one are shown.`));
  const head = el("tr", headings.map((title) => el("th", title)), el("th"), el("th.text", { id: "source-path" }, data.code.paths[file]));
  const pane = el(".pane.listing", { tabindex: 0, "aria-label": "Source" }, el("table", { "data-table": "source" }, el("thead", head), el("tbody", rows)));
  queueMicrotask(() => {
    const row = pane.querySelector("[aria-current]");
    if (row) pane.scrollTop = row.offsetTop - pane.clientHeight / 2;
  });
  return pane;
}

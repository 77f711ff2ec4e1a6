// Which lines ran, and how often.

VIEWS.push({
  id: "coverage",
  title: "Coverage",
  icon: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2zM5.3 8.2l1.9 1.9 3.5-3.9",
  order: 7,
  tools: [],
  isAvailable: () => Boolean(data.coverage),
  render() {
    const { files, notes } = data.coverage;
    const matches = searcher();
    const found = files.filter((each) => !matches || matches(data.code.paths[each.file]) || foundLines(each.file, coveredTexts(each)).length > 0);
    const isAsked = (each) => String(each.file) === state.file;
    const current = found.find(isAsked) ?? found[0] ?? files.find(isAsked) ?? files[0];
    const total = (kind) => [0, 1].map((at) => sum(files, (each) => each.ratios[kind][at]));
    const tile = (label, [ran, all]) => all > 0 && [label, share(ran, all), `${count(ran)} of ${count(all)}`];
    const label = ({ file }) => link({ file, line: "" }, { class: "code-label", title: data.code.paths[file], "data-focus": `file-${file}` },
      el("span.name", shortPath(file)), el("span.place", data.code.paths[file].split("/").at(-2)));
    const ratio = ({ ratios: { lines: [ran, all] } }) => el("span.share", share(ran, all), meter(ran, all));
    const remarks = [!selection().isAll && "Coverage is of every process, over the whole recording.", ...notes].filter(Boolean);
    return el(".panes",
      coverageListing(current),
      el("aside.pane.details", { "data-scroll": "files" },
        tiles(tile("Lines", total("lines")), tile("Branches", total("branches")), tile("Functions", total("functions"))),
        remarks.map((text) => el("p.empty.remark", text)),
        table({
          id: "files",
          rows: found,
          searches: false,
          empty: NO_MATCH,
          sortBy: "missed",
          isCurrent: (each) => each === current,
          columns: [
            textColumn("name", "File", (each) => data.code.paths[each.file], label),
            numberColumn("missed", "Never ran", count, ({ ratios }) => ratios.lines[1] - ratios.lines[0]),
            { id: "covered", title: "Lines", value: ({ ratios }) => ratios.lines[0] / ratios.lines[1], cell: ratio },
          ],
        })));
  },
});

const coveredTexts = (file) => (file.textOfLine ??= new Map(file.texts.map((text, at) => [at + 1, text])));

function coverageListing(covered) {
  const { file, lines, counts, ways, taken } = covered;
  const indexOf = new Map(Array.from(lines, (line, at) => [line, at]));
  // Lines that never ran and follow each other are one stop.
  const never = Array.from(lines).filter((_, at) => !counts[at] && counts[at - 1] !== 0);
  const decorate = (line) => {
    const at = indexOf.get(line);
    const outcome = at == null ? null : !counts[at] ? "never" : taken[at] < ways[at] ? "partly" : "ran";
    return {
      "data-outcome": outcome,
      cells: [
        el("td.count", { "data-column": "count", "data-value": counts[at] }, outcome === "never" ? "never" : outcome && count(counts[at])),
        el("td.count", { "data-column": "branches" }, outcome === "partly" && `${taken[at]} of ${ways[at]}`),
      ],
    };
  };
  const jumps = [["next-never", "Next line that never ran", never]];
  return listing({ file, texts: coveredTexts(covered), line: askedLine(file) ?? never[0], wanted: lines, headings: ["Count", "Branches"], decorate, jumps });
}

// Every function with its own and total values, and for one of them its callers and callees.

VIEWS.push({
  id: "functions",
  title: "Functions",
  order: 3,
  tools: ["metric"],
  isAvailable: () => Boolean(data.stacks),
  render() {
    const [profile, found] = [profileOf(), foundFunctions()];
    const rows = profile.functions().filter((row) => !found || found[row.fn]);
    const asked = indexIn(state.fn, data.code.functions.name.length);
    const fn = asked >= 0 && (!found || found[asked]) ? asked : rows.reduce((best, row) => (row.own > best.own ? row : best), rows[0])?.fn;
    const spell = (value) => profile.amount(value);
    const columns = [
      functionColumn("functions"),
      shareColumn("own", "Own", spell, profile.total, undefined, "While it was the innermost function"),
      shareColumn("total", "Total", spell, profile.total, undefined, "With all that it calls"),
    ];
    return el(".panes",
      el(".pane", { "data-scroll": "functions" }, table({ id: "functions", rows, columns, sortBy: "own", thenBy: (row) => row.total, isCurrent: (row) => row.fn === fn,
        searches: false, empty: found ? NO_MATCH : undefined })),
      fn != null && el("aside.pane.details", functionDetails(profile, fn)));
  },
});

function functionColumn(id, changes = {}) {
  const cell = ({ fn }) => (fn == null ? MERGED_NAME : functionLabel(fn, 0, { fn, ...changes }, { "data-focus": `${id}-${fn}` }));
  return textColumn("name", "Function", ({ fn }) => nameOf(fn) ?? MERGED_NAME, cell);
}

function functionHeading(fn, ...children) {
  const source = sourceLink(fn);
  return el(".details-head",
    el("h3", { id: "function-name" }, badge(fn), el("span", nameOf(fn))),
    el(".muted.path", fullPlaceOf(fn)),
    stacklessNote(fn),
    children,
    source && link(source, { class: "button" }, icon("source"), "Source"));
}

function functionDetails(profile, fn) {
  const { own, total } = profile.functions().find((row) => row.fn === fn) ?? { own: 0, total: 0 };
  const neighbours = (id, title, empty) => table({
    id,
    rows: profile.neighbours(fn, id === "callers"),
    sortBy: "total",
    most: 12,
    searches: false,
    empty,
    columns: [{ ...functionColumn(id, { search: "" }), title }, shareColumn("total", "Of its total", (value) => profile.amount(value), total)],
  });
  return [
    functionHeading(fn, facts(["Own", profile.describe(own)], ["Total", profile.describe(total)])),
    !stacklessNote(fn) && [neighbours("callers", "Called by", "It has no caller here."), neighbours("callees", "Calls", "It calls nothing here.")],
  ];
}

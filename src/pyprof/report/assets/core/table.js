// A sortable table. A column has an id, a title, `value(row)` to sort by, and perhaps `cell(row)` to show.
// The search looks at `texts(row)` where there is one, and otherwise at the value of a column of text.

const PAGE_OF_ROWS = 200;
const FURTHEST_CURRENT_ROW = 2000;
const NO_MATCH = "Nothing matches the search.";

function textColumn(id, title, value, cell = (row) => el("span.name", { title: value(row) }, value(row))) {
  return { id, title, value, cell, isText: true };
}

function numberColumn(id, title, spell, value = (row) => row[id], hint = null) {
  return { id, title, value, hint, cell: (row) => (value(row) == null ? el("span.muted", "–") : spell(value(row))) };
}

/** An amount, its share of `whole`, and a bar of that share. */
function shareColumn(id, title, spell, whole, value = (row) => row[id], hint = null) {
  return { id, title, value, hint, cell: (row) => shareCell(spell(value(row)), value(row), whole) };
}

function shareCell(text, part, whole) {
  return el(`span.share${part ? "" : ".muted"}`, el("span.amount", text), el("span.percent", share(part, whole)), meter(part, whole));
}

function meter(part, whole) {
  return el("span.meter", part > 0 && el("span", { style: { width: `${Math.min((100 * part) / whole, 100)}%` } }));
}

/** The state's `sort` has a TABLE.COLUMN for each table. A dash after it is for the opposite of the usual order. */
function askedSort(id) {
  const asked = state.sort.split(",").find((each) => each.startsWith(`${id}.`)) ?? "";
  return { id: asked.slice(id.length + 1).replace(/-$/, ""), isReversed: asked.endsWith("-") };
}

function foundRows(rows, columns) {
  return searched(rows, (row) => columns.map((column) => (column.texts ? column.texts(row) : column.isText && column.value(row))));
}

/** With `searches: false`, the rows are shown whatever the search. */
function table({ id, columns, rows, sortBy, thenBy = () => 0, most = PAGE_OF_ROWS, isCurrent = () => false, searches = true, empty = "Nothing in this selection." }) {
  columns = columns.filter(Boolean);
  if (!rows.length) return emptyNote(empty);
  if (searches && !(rows = foundRows(rows, columns)).length) return emptyNote(NO_MATCH);
  const asked = columns.find((column) => column.id === askedSort(id).id);
  const sorting = asked ?? columns.find((column) => column.id === sortBy);
  const isReversed = Boolean(asked) && askedSort(id).isReversed;
  const isRising = Boolean(sorting.isText || sorting.rises) !== isReversed;
  const keyOf = (row) => (sorting.isText ? sorting.value(row).toLowerCase() : (sorting.value(row) ?? -1));
  const sorted = rows.map((row) => [keyOf(row), row])
    .sort(([a, one], [b, other]) => (a < b ? -1 : a > b ? 1 : 0) * (isRising ? 1 : -1) || thenBy(other) - thenBy(one));

  const heading = (column) => {
    const others = state.sort.split(",").filter((each) => each && !each.startsWith(`${id}.`));
    const sort = [...others, `${id}.${column.id}${column === sorting && !isReversed ? "-" : ""}`];
    const button = el("button", { title: column.hint, "data-focus": `${id}.${column.id}`, onclick: () => go({ sort }) }, column.title);
    const order = column === sorting ? (isRising ? "ascending" : "descending") : null;
    return el(column.isText ? "th.text" : "th", { scope: "col", "aria-sort": order, "data-column": column.id }, button);
  };
  const cell = (column, row) =>
    el(column.isText ? "td.text" : "td", { "data-column": column.id, "data-title": column.title, "data-value": column.value(row) }, column.cell(row));
  const body = el("tbody", { onkeydown: moveAmongRows });
  const more = el("button.more", {
    onclick() {
      extend(PAGE_OF_ROWS * 2);
      fold(`rows ${id}`, body.rows.length);
    },
  });
  const extend = (number) => {
    for (const [, row] of sorted.slice(body.rows.length, body.rows.length + number)) {
      body.append(el(isCurrent(row) ? "tr.current" : "tr", columns.map((column) => cell(column, row))));
    }
    more.hidden = body.rows.length === sorted.length;
    more.textContent = `Show more (${count(sorted.length - body.rows.length)} left)`;
  };
  const current = sorted.findIndex(([, row]) => isCurrent(row));
  extend(Math.max(most, folds.get(`rows ${id}`) ?? 0, current < FURTHEST_CURRENT_ROW ? current + 3 : 0));
  return el(".table", el("table", { "data-table": id }, el("thead", el("tr", columns.map(heading))), body), more);
}

function moveAmongRows(event) {
  const row = event.target.closest("tr");
  const next = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling }[event.key]?.querySelector("a");
  if (!next) return;
  event.preventDefault();
  next.focus();
}

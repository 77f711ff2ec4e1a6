// What surrounds a view: the heading, the list of views, the tools, and the keys that work everywhere.
//
// A view is {id, title, order, tools, render()}. It is made anew at every change of state. Every view has the search.
// It may have an icon, as an SVG path; isAvailable(), if its data can be missing; and an overviewCard(), which
// the overview shows when there are no stacks.

const availableViews = once(() => VIEWS.filter((view) => view.isAvailable?.() ?? true).sort((a, b) => a.order - b.order));
const currentView = () => availableViews().find((view) => view.id === state.view) ?? availableViews()[0];
const darkScheme = matchMedia("(prefers-color-scheme: dark)");
const isDark = () => (state.theme ? state.theme === "dark" : darkScheme.matches);

const KEYS = [
  ["Anywhere", [["1 … 9", "Go to a view"], ["/", "Search"], ["i", "Invert"], ["Esc", "Clear the search box, or the selection"], ["t", "Light or dark"], ["?", "This help"]]],
  ["Timeline", [["Drag", "Select a range"], ["← →", "Move the range"], ["Shift ← →", "Move its end"], ["+ −", "Zoom; so does Ctrl and the wheel"], ["Click a span", "Select what it ran"], ["Click a name", "Select a process or thread; Ctrl adds one"]]],
  ["Flame graph", [["← → ↑ ↓", "Move among the boxes"], ["Enter, click", "Zoom to a box"], ["Backspace", "Zoom out"], ["s, f", "Its source; its callers and callees"]]],
  ["Call tree", [["↑ ↓", "Move"], ["→ ←", "Open and close"], ["Enter", "Its source"]]],
];

let shownView;
let shownTheme;
let shownPlace;
let shownSearch;

function render() {
  const theme = isDark() ? "dark" : "light";
  if (theme !== shownTheme) paintCache.clear();
  document.documentElement.dataset.theme = shownTheme = theme;
  const focus = document.activeElement?.dataset?.focus;
  const view = currentView();
  const scrolls = view === shownView ? [...document.querySelectorAll("[data-scroll]")].map((each) => [each.dataset.scroll, each.scrollTop]) : [];
  hideTooltip();
  renderNavigation(view);
  renderTimeline();
  renderTools(view);
  fillSearched(byId("view"), view).dataset.view = view.id;
  if (view !== shownView) byId("view").scrollTop = 0;
  for (const [name, top] of scrolls) document.querySelector(`[data-scroll="${name}"]`)?.scrollTo(0, top);
  if (focus) document.querySelector(`[data-focus="${focus}"]`)?.focus({ preventScroll: true });
  const place = [view.id, state.at, state.fn].join();
  if (place !== shownPlace) {
    byId("evidence")?.scrollIntoView({ block: "nearest" });
    for (const row of document.querySelectorAll("[data-scroll] tr.current")) keepInSight(row.closest("[data-scroll]"), row.getBoundingClientRect());
  }
  if (state.search !== shownSearch && !byId("view").querySelector(".listing")) byId("view").querySelector(".match")?.scrollIntoView({ block: "nearest" });
  [shownView, shownPlace, shownSearch] = [view, place, state.search];
}

/** Scrolls one element, and none around it, so that a box in it is in its middle, unless it is in sight. */
function keepInSight(scroller, { top, bottom }) {
  const frame = scroller.getBoundingClientRect();
  if (top < frame.top || bottom > frame.bottom) scroller.scrollTop += (top + bottom - frame.top - frame.bottom) / 2;
}

function buildShell() {
  const { about } = data;
  const target = about.mode === "all" ? null : about.lanes.find((lane) => lane.pid != null);
  const created = new Date(about.created);
  const when = isNaN(created) ? about.created : created.toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  const notes = about.caveats.length + data.merged.length;
  const showNotes = () => {
    go({ view: "overview", search: "" });
    byId("notes").scrollIntoView({ block: "nearest" });
  };
  fill(byId("head"),
    el("h1", about.name),
    el("code.command", { title: target?.command }, target?.command ?? "all processes"),
    el("span.muted.about", [target?.python && `Python ${target.python}`, about.host, when].filter(Boolean).join(" · ")),
    notes > 0 && el(`button.pill${about.caveats.length ? ".warning" : ""}`, { id: "notes-button", onclick: showNotes },
      icon(about.caveats.length ? "warning" : "note"),
      [about.caveats.length && counted(about.caveats.length, "warning"), data.merged.length && "detail merged"].filter(Boolean).join(", ")));
  fill(byId("side-foot"),
    el("button", { id: "theme", onclick: toggleTheme }, icon("theme"), el("span", "Light or dark")),
    el("button", { onclick: () => byId("help").showModal() }, icon("keys"), el("span", "Keys")));
  fill(byId("help"),
    el(".keys", KEYS.map(([title, keys]) => el("section", el("h2", title), facts(...keys.map(([key, job]) => [el("kbd", key), job]))))),
    el("form", { method: "dialog" }, el("button.button", "Close")));
  buildTools();
  addEventListener("keydown", onKey);
  addEventListener("popstate", () => {
    readHistory();
    render();
  });
  darkScheme.addEventListener("change", render);
}

function toggleTheme() {
  go({ theme: isDark() ? "light" : "dark" });
}

function renderNavigation(current) {
  fill(byId("views"), availableViews().map((view, at) =>
    link({ view: view.id, search: "" }, { "aria-current": view === current ? "page" : null, "data-focus": `view-${view.id}`, title: view.title },
      icon(view.id, view.icon), el("span", view.title), at < 9 && el("kbd", { "aria-hidden": true }, at + 1))));
}

/** The tools outlive a view, so that typing in one is not disturbed. */
function buildTools() {
  fill(byId("tools"),
    el("h2", { id: "view-title" }),
    el("select", { id: "metric", "aria-label": "Metric", onchange: (event) => go({ metric: event.target.value }) },
      allMetrics().map((metric) => el("option", { value: metric.name }, metric.title))),
    el("button.button", { id: "invert", title: "Start from the innermost functions", onclick: toggleInvert }, "Invert"),
    el("span", { id: "scope" }),
    el("input", { id: "search", type: "search", placeholder: "Search  /", "aria-label": "Search", autocomplete: "off", spellcheck: "false",
      oninput: (event) => go({ search: event.target.value }, "search"), onblur: endGesture }));
}

function toggleInvert() {
  go({ invert: state.invert ? "" : "1", zoom: "" });
}

function renderTools(view) {
  for (const id of ["metric", "invert"]) byId(id).hidden = !view.tools.includes(id);
  byId("view-title").textContent = view.title;
  byId("metric").value = chosenMetric()?.name ?? "";
  byId("invert").setAttribute("aria-pressed", Boolean(state.invert));
  if (byId("search").value !== state.search) byId("search").value = state.search;
  const chosen = selection();
  const chip = (id, text, changes) => el("button.chip", { id, title: "Clear this selection", onclick: () => go(changes) }, el("span", text), icon("close"));
  const { bar } = chosen;
  const lanes = bar ? [] : chosenLanes();
  const metric = view.tools.includes("metric") && chosenMetric();
  const isTimeless = view.isTimeless?.() ?? (metric && !metric.timed);
  fill(byId("scope"),
    bar && chip("bar", `${bar.bars.texts[bar.bars.name[bar.number]]}, ${duration(bar.bars.length[bar.number])}`, NO_SELECTION),
    !bar && chosen.isRange && chip("range", slicesText(chosen), { from: "", to: "" }),
    lanes.length > 0 && chip("lanes", lanes.length > 2 ? counted(lanes.length, "track") : lanes.map(laneTitle).join(", "), { lane: "" }),
    chosen.isRange && isTimeless ? remarkOn("timeless", "These figures have no time axis: they are of the whole recording.") : bar && remarkOn("covers", barRemark(chosen)),
    metric && [remarkOn("metric-covers", metricRemark(metric, chosen)), METRIC_REMARKS.map((remark) => remark(metric, chosen))]);
}

/** What the selection of a bar holds. */
function barRemark(chosen) {
  const { covers, lane } = chosen.bar;
  if (covers === COVERS.slices) return `Not this alone: all that ${laneTitle(lane)} did in ${slicesText(chosen)}.`;
  return covers === COVERS.stretches ? "Its own work, and that of the tasks that it started." : `What ${laneTitle(lane)} did meanwhile.`;
}

/** Where a metric's figures are not quite those of the selection. */
function metricRemark(metric, chosen) {
  if (metric.isByProcess && !ownValuesOf(metric, chosen)) {
    const words = [isPartOfProcess(chosen) && "whole processes", chosen.stretches && metric.timed && slicesText(chosen)].filter(Boolean);
    return words.length > 0 && `This metric is of ${words.join(", in ")}.`;
  }
  const stackless = chosen.isRange && profileOf(metric).stackless();
  return stackless > 0 && `${profileOf(metric).amount(stackless)} has no stack, and is placed only to a tenth of a second.`;
}

function onKey(event) {
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || byId("help").open) return;
  if (event.target.matches("input, select")) {
    if (event.key !== "Escape") return;
    event.preventDefault();
    event.target.blur();
    if (event.target.id === "search") go({ search: "" });
    return;
  }
  const view = /^[1-9]$/.test(event.key) && availableViews()[event.key - 1];
  const action = view ? () => go({ view: view.id, search: "" }) : {
    "/": () => byId("search").select(),
    "?": () => byId("help").showModal(),
    Escape: () => go(NO_SELECTION),
    i: () => byId("invert").hidden || toggleInvert(),
    t: toggleTheme,
  }[event.key];
  if (!action) return;
  event.preventDefault();
  if (event.key === "/") byId("search").focus();
  action();
}

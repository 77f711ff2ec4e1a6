// The timeline: labels as elements, and one canvas that shows the rows that are in sight.

const timeline = { rows: [], dragged: null };

function buildTimeline() {
  const button = (id, label, onclick, title) => el("button.small", { id, onclick, title }, label);
  const toggleMinor = () => {
    fold("minor tracks", !withMinorTracks());
    renderTimeline();
  };
  const kinds = new Set(data.stacks?.tree.frame.subarray(1).map((frame) => data.code.functions.kind[data.code.frames.fn[frame]]));
  const { looks, title } = statesOverTime();
  Object.assign(timeline, {
    ruler: el("canvas", { id: "ruler" }),
    canvas: el("canvas", { id: "tracks", tabindex: 0, role: "application", "aria-label": "Timeline. The arrow keys select a range." }),
    labels: el(".labels"),
  });
  timeline.plot = el(".plot", timeline.canvas);
  timeline.scroller = el(".scroller", { onscroll: drawTimeline }, timeline.labels, timeline.plot);
  fill(byId("timeline"),
    el(".timeline-bar",
      legend(KINDS.filter((_, at) => kinds.has(at))),
      looks.length > 0 && [el("span.legend-title", title), legend(looks)],
      el("span.timeline-buttons",
        el("span.muted", { id: "timeline-hint", "aria-live": "polite" }),
        data.charts.some((chart) => chart.minor) && button("more-tracks", "I/O and more", toggleMinor, "I/O, threads, descriptors and other counters"))),
    el(".ruler",
      el("span.corner",
        button("zoom-in", "Zoom in", () => showStretch(selection().startNs, selection().endNs), "Zoom to the selected range"),
        button("zoom-out", "Show all", () => showStretch(0, data.about.duration))),
      timeline.ruler),
    timeline.scroller,
    el("button.small", { id: "more-below", tabindex: -1, onclick: () => timeline.scroller.scrollBy(0, timeline.scroller.clientHeight * 0.8) }));
  // Exact calls and coverage alone have nothing to draw over time.
  const isDrawn = (row) => row.tracks.length > 0;
  const isEmpty = !lossRow() && !processGroups().some((group) => isDrawn(group.head) || group.body().some(isDrawn));
  byId("timeline").hidden = byId("splitter").hidden = isEmpty;
  listenToTimeline();
  listenToSplitter();
  whenSized(timeline.scroller, drawTimeline);
}

function renderTimeline() {
  const selected = [state.lane, state.bar].join();
  const layout = [selected, withMinorTracks(), processGroups().map(isGroupOpen)].join();
  if (timeline.layout !== layout) {
    const focus = document.activeElement?.dataset?.focus;
    timeline.rows = timelineRows();
    fill(timeline.labels, timeline.rows.map(rowLabel));
    if (focus) timeline.labels.querySelector(`[data-focus="${focus}"]`)?.focus({ preventScroll: true });
    byId("more-tracks")?.setAttribute("aria-pressed", withMinorTracks());
    if (timeline.selected !== selected) showSelected();
    Object.assign(timeline, { layout, selected });
  }
  if (timeline.themed !== shownTheme) {
    for (const each of byId("timeline").querySelectorAll(".swatch")) each.replaceWith(swatch(each.look));
    timeline.themed = shownTheme;
  }
  drawTimeline();
}

/** Scrolls to the selected track, and moves a zoomed timeline to a selected bar. */
function showSelected() {
  const { bar, startNs, endNs } = selection();
  const lane = bar?.lane ?? chosenLanes().at(-1);
  const indexOf = (test) => timeline.rows.findIndex(test);
  const index = [
    bar ? indexOf((row) => (row.owner ?? row.lane) === lane && row.tracks.some((track) => track.bars === bar.bars)) : -1,
    lane == null ? -1 : indexOf((row) => row.lane === lane),
    lane == null ? -1 : indexOf((row) => row.lane === data.about.lanes[lane].group),
  ].find((each) => each >= 0);
  if (index != null) keepInSight(timeline.scroller, timeline.labels.children[index].getBoundingClientRect());
  const { start, end } = timelineAxis();
  if (!bar || (startNs < end && endNs > start)) return;
  Object.assign(state, shownStretch((startNs + endNs - end + start) / 2, (startNs + endNs + end - start) / 2));
  writeHistory("replaceState");
}

function rowLabel(row) {
  const chosen = chosenLanes();
  const toggle = () => {
    fold(`tracks ${row.lane}`, !isGroupOpen(row.group));
    renderTimeline();
  };
  const choose = (event) => {
    const others = event.ctrlKey || event.metaKey || event.shiftKey ? chosen.filter((lane) => lane !== row.lane) : [];
    go({ lane: chosen.includes(row.lane) ? others : [...others, row.lane] });
  };
  const words = [row.isLoss && icon("warning"), el("span.name", row.label), el("span.place", row.remark)];
  return el(`.label.level-${row.level}${row.isLoss ? ".loss" : ""}`, { style: { height: `${row.height}px` }, title: row.label },
    row.group && el("button.twist", { "aria-expanded": isGroupOpen(row.group), "aria-label": `Tracks of ${row.label}`, "data-focus": `twist-${row.lane}`, onclick: toggle }, icon("chevron")),
    row.lane == null ? el("span.words", words)
      : el("button.words", { "aria-pressed": chosen.includes(row.lane), "data-focus": `lane-${row.lane}`, "data-lane": row.lane, onclick: choose }, words));
}

function timelineAxis() {
  const whole = data.about.duration;
  let [start, end] = state.show.split("_").map((seconds) => clamp(seconds * 1e9, 0, whole));
  if (!(end > start)) [start, end] = [0, whole];
  const width = Math.max(timeline.plot.clientWidth, 1);
  return { start, end, width, x: (time) => ((time - start) * width) / (end - start), time: (x) => start + (x * (end - start)) / width };
}

/** The change of state that zooms the timeline to a stretch of time. */
function shownStretch(start, end) {
  const whole = data.about.duration;
  const length = clamp(end - start, Math.min(1000, whole), whole);
  const from = clamp(start, 0, whole - length);
  return { show: length < whole ? [from, from + length].map((ns) => Math.round(ns) / 1e9).join("_") : "" };
}

function showStretch(start, end, inPassing = false) {
  takeStep(shownStretch(start, end), inPassing ? "show" : null);
  drawTimeline();
}

function drawTimeline() {
  const { scroller, canvas, rows } = timeline;
  const axis = timelineAxis();
  const height = Math.min(scroller.clientHeight, timeline.labels.offsetHeight);
  const context = prepare(canvas, axis.width, height);
  const chosen = selection();
  const ticks = ticksOf(axis);
  context.fillStyle = colour("faint-line");
  for (const time of ticks.times) context.fillRect(Math.round(axis.x(time)), 0, 1, height);
  for (const row of rows) {
    let top = row.top - scroller.scrollTop;
    if (top > height || top + row.height < 0) continue;
    context.fillStyle = colour(row.level ? "faint-line" : "line");
    if (row.top && row.level < 2) context.fillRect(0, top, axis.width, 1);
    top += row.padding;
    for (const track of row.tracks) {
      context.save();
      context.translate(0, top);
      track.draw(context, axis);
      context.restore();
      top += track.height + 1;
    }
    if (chosen.lanes && !isRowChosen(row, chosen.lanes)) veil(context, 0, row.top - scroller.scrollTop + 1, axis.width, row.height - 1);
  }
  const draggedNs = timeline.dragged?.map((slice) => Math.min(slice * data.about.step, data.about.duration));
  const edgesNs = draggedNs ?? (chosen.isRange ? [chosen.startNs, chosen.endNs] : null);
  if (edgesNs) {
    const [left, right] = edgesNs.map((time) => Math.round(axis.x(time)));
    veil(context, 0, 0, Math.max(left, 0), height);
    veil(context, right, 0, Math.max(axis.width - right, 0), height);
    context.fillStyle = colour("accent");
    for (const x of [left, right]) context.fillRect(x - 1, 0, 1.5, height);
  }
  drawRuler(axis, ticks, edgesNs);
  const below = rows.filter((row) => row.top + row.height / 2 > scroller.scrollTop + height).length;
  Object.assign(byId("more-below"), { hidden: !below || !height, textContent: `↓ ${count(below)} more` });
  byId("timeline-hint").textContent = edgesNs ? `${duration(edgesNs[1] - edgesNs[0])} selected` : "Drag to select a range";
  byId("zoom-in").hidden = !chosen.isRange || (Math.abs(axis.start - chosen.startNs) < 2 && Math.abs(axis.end - chosen.endNs) < 2);
  byId("zoom-out").hidden = axis.end - axis.start >= data.about.duration;
}

function isRowChosen(row, flags) {
  const lane = row.lane ?? row.owner;
  return lane == null || flags[lane] || (data.about.lanes[lane].group === lane && flags.some((flag, each) => flag && data.about.lanes[each].group === lane));
}

function veil(context, ...rectangle) {
  context.fillStyle = colour("veil");
  context.fillRect(...rectangle);
}

function ticksOf(axis) {
  const least = ((axis.end - axis.start) * 90) / axis.width;
  const step = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
  const times = [];
  for (let tick = Math.ceil(axis.start / step); tick * step <= axis.end; tick++) times.push(tick * step);
  return { step, times };
}

function drawRuler(axis, ticks, edgesNs) {
  const context = prepare(timeline.ruler, axis.width, 20);
  if (edgesNs) {
    const [left, right] = edgesNs.map(axis.x);
    context.fillStyle = colour("accent-soft");
    context.fillRect(left, 0, right - left, 20);
    context.fillStyle = colour("accent");
    context.fillRect(left - 1, 18, right - left + 1.5, 2);
  }
  context.font = font(10.5);
  for (const time of ticks.times) {
    const [x, text] = [Math.round(axis.x(time)), moment(time, ticks.step)];
    context.fillStyle = colour("line");
    context.fillRect(x, 5, 1, 15);
    context.fillStyle = colour("muted");
    if (x + 5 + context.measureText(text).width < axis.width) context.fillText(text, x + 5, 11);
  }
}

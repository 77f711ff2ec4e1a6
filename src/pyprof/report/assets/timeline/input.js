// The pointer and the keys on the timeline.

const SHORTEST_DRAG = 4;

function listenToTimeline() {
  for (const canvas of [timeline.canvas, timeline.ruler]) {
    canvas.addEventListener("pointerdown", startDrag);
    canvas.addEventListener("wheel", onTimelineWheel, { passive: false });
  }
  timeline.canvas.addEventListener("pointermove", (event) => {
    const found = !timeline.dragged && trackAt(event);
    showTooltip(event, found && found.track.tip(timelineAxis(), event.offsetX, found.y));
  });
  timeline.canvas.addEventListener("pointerleave", hideTooltip);
  timeline.canvas.addEventListener("keydown", onTimelineKey);
}

/** The track under the pointer, and how far down in it that is. */
function trackAt(event) {
  let y = event.offsetY + timeline.scroller.scrollTop;
  const row = timeline.rows.find((each) => y < each.top + each.height);
  if (!row) return null;
  y = Math.max(y - row.top - row.padding, 0);
  for (const track of row.tracks) {
    if (y <= track.height) return { track, y };
    y -= track.height + 1;
  }
  return null;
}

/** Follows a pointer until it is let go. */
function followPointer(down, onMove, onEnd = () => {}) {
  const listening = new AbortController();
  const { signal } = listening;
  down.target.setPointerCapture(down.pointerId);
  down.target.addEventListener("pointermove", onMove, { signal });
  for (const type of ["pointerup", "pointercancel"]) {
    down.target.addEventListener(type, (event) => (listening.abort(), onEnd(event)), { signal });
  }
}

/** A drag that starts at an edge of the range moves that edge. */
function startDrag(down) {
  if (down.button) return;
  const [axis, chosen, { step, slices }] = [timelineAxis(), selection(), data.about];
  const edgeAt = (x) => (x >= axis.x(data.about.duration) ? slices : clamp(Math.round(axis.time(x) / step), 0, slices));
  const isAt = (time) => chosen.isRange && Math.abs(axis.x(time) - down.offsetX) <= SHORTEST_DRAG;
  const anchor = isAt(chosen.endNs) ? chosen.first : isAt(chosen.startNs) ? chosen.end : edgeAt(down.offsetX);
  const onMove = (event) => {
    if (!timeline.dragged && Math.abs(event.offsetX - down.offsetX) < SHORTEST_DRAG) return;
    const edge = edgeAt(event.offsetX);
    const first = Math.min(anchor, edge, slices - 1);
    timeline.dragged = [first, Math.max(anchor, edge, first + 1)];
    drawTimeline();
  };
  followPointer(down, onMove, (event) => {
    const { dragged } = timeline;
    timeline.dragged = null;
    if (event.type === "pointercancel") return drawTimeline();
    const found = down.target === timeline.canvas && trackAt(event);
    const bar = found && found.track.barAt?.(axis, event.offsetX, found.y);
    if (dragged || bar || chosen.isRange) go(dragged ? rangeOf(...dragged) : bar ? { bar } : { from: "", to: "" });
  });
}

function onTimelineWheel(event) {
  const axis = timelineAxis();
  const sideways = event.shiftKey ? event.deltaX || event.deltaY : Math.abs(event.deltaX) > Math.abs(event.deltaY) ? event.deltaX : 0;
  if (event.ctrlKey || event.metaKey) zoomTimeline(axis.time(event.offsetX), Math.exp(clamp(event.deltaY, -40, 40) / 100));
  else if (sideways) showStretch(axis.time(sideways), axis.time(axis.width + sideways), true);
  else return;
  event.preventDefault();
}

function zoomTimeline(around, factor) {
  const { start, end } = timelineAxis();
  showStretch(around - (around - start) * factor, around + (end - around) * factor, true);
}

function onTimelineKey(event) {
  const [axis, chosen, { step, slices }] = [timelineAxis(), selection(), data.about];
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
  if (event.ctrlKey || event.metaKey || event.altKey || !(direction || factor)) return;
  event.preventDefault();
  if (factor) return zoomTimeline(chosen.isRange ? (chosen.startNs + chosen.endNs) / 2 : axis.time(axis.width / 2), factor);
  const stride = Math.max(Math.round((axis.end - axis.start) / step / 50), 1);
  let { first, end } = chosen;
  if (!chosen.isRange) {
    first = Math.floor(axis.start / step);
    end = Math.min(first + 5 * stride, slices);
  } else if (event.shiftKey) {
    end = clamp(end + direction * stride, first + 1, slices);
  } else {
    const move = clamp(direction * stride, -first, slices - end);
    [first, end] = [first + move, end + move];
  }
  go(rangeOf(first, end), "range");
}

function listenToSplitter() {
  const resize = (height) => (timeline.scroller.style.maxHeight = `${clamp(height, 0, innerHeight - 240)}px`);
  byId("splitter").addEventListener("pointerdown", (down) => {
    const height = timeline.scroller.clientHeight;
    down.preventDefault();
    followPointer(down, (event) => resize(height + event.clientY - down.clientY));
  });
  byId("splitter").addEventListener("keydown", (event) => {
    const change = { ArrowUp: -30, ArrowDown: 30 }[event.key];
    if (change) resize(timeline.scroller.clientHeight + change);
  });
}

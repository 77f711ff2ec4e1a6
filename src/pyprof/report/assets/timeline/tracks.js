// The kinds of track. Each is {height, draw(context, axis), tip(axis, x, y)}, and draws with its top at 0.
// An axis has the `width` in pixels, the `start` and `end` that it shows, `x(time)` and `time(x)`.

const BAR_ROW = 16;
const DEEPEST_BARS = 8;
const NARROWEST_BIN = 3;

/** Runs of whole slices, each wide enough to see and to hold a few samples. */
function binsOf(axis, shortestNs = 0) {
  const { step, slices, duration: whole } = data.about;
  const each = Math.ceil(Math.max((NARROWEST_BIN * (axis.end - axis.start)) / axis.width, shortestNs) / step);
  const bins = [];
  for (let first = Math.floor(axis.start / step / each) * each; first < slices && first * step < axis.end; first += each) {
    const end = Math.min(first + each, slices);
    const endNs = Math.min(end * step, whole);
    bins.push({ first, end, left: Math.round(axis.x(first * step)), right: Math.round(axis.x(endNs)), ns: endNs - first * step });
  }
  return bins;
}

function binValues(series, classes, { first, end }) {
  const values = new Array(classes).fill(0);
  for (let at = first * classes; at < end * classes; at++) values[at % classes] += series[at];
  return values;
}

/** Time by class, stacked. The full height is one thread's time or, if `grows`, the most that any bin has. */
function stackedTrack({ series, looks, height, unitNs = 1, shortestNs = 0, grows = false, title }) {
  const levels = (bin) => binValues(series, looks.length, bin).map((value) => (value * unitNs) / bin.ns);
  return {
    height,
    draw(context, axis) {
      const bins = binsOf(axis, shortestNs).map((bin) => ({ ...bin, levels: levels(bin) }));
      const top = grows ? Math.max(1, Math.round(highest(bins, (bin) => sum(bin.levels)))) : 1;
      const paths = looks.map(() => new Path2D());
      for (const bin of bins) {
        const scale = height / Math.max(top, sum(bin.levels));
        let below = 0;
        bin.levels.forEach((level, at) => {
          below += level * scale;
          if (level) paths[at].rect(bin.left, height - below, bin.right - bin.left, level * scale);
        });
      }
      looks.forEach((look, at) => paintAs(context, look, paths[at]));
      if (top > 1) writeScale(context, `${top} cores`);
    },
    tip(axis, x) {
      const bin = binsOf(axis, shortestNs).find((each) => x < each.right);
      const values = bin ? levels(bin) : [];
      const rows = looks.map((look, at) => values[at] > 0 && [[swatch(look), look.title], `${Math.round(values[at] * 100)}%`]);
      return rows.some(Boolean) && [el("b", title), facts(...rows)];
    },
  };
}

function writeScale(context, text) {
  context.font = font(10);
  const { width } = context.measureText(text);
  context.globalAlpha = 0.92;
  context.fillStyle = colour("surface");
  context.fillRect(2, 0, width + 6, 12);
  context.globalAlpha = 1;
  context.fillStyle = colour("muted");
  context.fillText(text, 5, 6.5);
}

function chartValue(chart, value) {
  if (chart.unit === "cores") return `${(value / 1e9).toFixed(2)} cores`;
  return amount(value, chart.unit) + (chart.rate ? "/s" : "");
}

/** A level is a line through its points. A rate is steps, each of which ends at its point. */
function chartTrack(chart, height = 28) {
  const { times, values } = chart;
  const [low, high] = [-highest(values, (value) => -value), highest(values)];
  const y = (value) => height - ((value - low) / (high - low || 1)) * (height - 2);
  const isStepped = chart.rate || chart.unit !== "bytes";
  return {
    height,
    draw(context, axis) {
      const line = new Path2D();
      values.forEach((value, at) => {
        if (at && isStepped) line.lineTo(axis.x(times[chart.rate ? at - 1 : at]), y(values[chart.rate ? at : at - 1]));
        line.lineTo(axis.x(times[at]), y(value));
      });
      if (values.length === 1) line.lineTo(axis.x(times[0]) + 3, y(values[0]));
      const area = new Path2D(line);
      area.lineTo(axis.x(times.at(-1)), y(0));
      area.lineTo(axis.x(times[0]), y(0));
      context.fillStyle = context.strokeStyle = colour(chart.rate ? "rate" : "level");
      context.globalAlpha = 0.16;
      context.fill(area);
      context.globalAlpha = 1;
      context.lineWidth = 1.25;
      context.stroke(line);
      writeScale(context, `max ${chartValue(chart, high)}`);
    },
    tip(axis, x) {
      const time = axis.time(x);
      const next = bisect(times.length, (at) => times[at] > time);
      if (!next || next === times.length) return null;
      return [el("b", chart.title), el("div", chartValue(chart, values[chart.rate ? next : next - 1]))];
    },
  };
}

/** The bars that bars.py wrote, of one lane. Null if it has none. */
function barsTrack(bars, lane, { noun, looks, deepest = DEEPEST_BARS }) {
  const [first, end] = [lane, lane + 1].map((wanted) => bisect(bars.lane.length, (at) => bars.lane[at] >= wanted));
  const merged = (bars.mergedOverTime ??= overTime(bars.merged, "count"))[lane];
  if (first === end && !merged) return null;
  const rows = first === end ? 0 : Math.min(highest(bars.depth.subarray(first, end)) + 1, deepest);
  const rowOf = (bar) => Math.min(bars.depth[bar], rows - 1);
  const height = rows * BAR_ROW + (merged ? 8 : 0);
  const barAt = (axis, x, y) => {
    const [time, slack] = [axis.time(x), axis.time(2) - axis.time(0)];
    let [nearest, gap] = [-1, slack];
    for (let bar = first; bar < end && bars.start[bar] <= time + slack; bar++) {
      const away = Math.max(bars.start[bar] - time, time - bars.start[bar] - bars.length[bar], 0);
      if (away <= gap && rowOf(bar) === Math.floor(y / BAR_ROW)) [nearest, gap] = [bar, away];
    }
    return nearest;
  };
  return {
    height,
    bars,
    draw(context, axis) {
      const drawnUntil = new Array(rows).fill(-Infinity);
      context.font = font(11);
      for (let bar = first; bar < end && bars.start[bar] < axis.end; bar++) {
        const [left, right] = [Math.max(axis.x(bars.start[bar]), -2), Math.min(axis.x(bars.start[bar] + bars.length[bar]), axis.width + 2)];
        const row = rowOf(bar);
        if (right < 0 || right <= drawnUntil[row]) continue;
        const width = Math.max(right - left - (right - left > 3 ? 1 : 0), 1);
        drawnUntil[row] = left + width;
        context.fillStyle = colour(looks[bars.name[bar] % looks.length]);
        context.beginPath();
        context.roundRect(left, row * BAR_ROW, width, BAR_ROW - 1, width > 5 ? 2 : 0);
        context.fill();
        context.fillStyle = colour("on-box");
        if (width > 26) writeWithin(context, bars.texts[bars.name[bar]], Math.max(left, 0) + 4, (row + 0.5) * BAR_ROW, width - 8);
      }
      const { bar } = selection();
      if (bar?.bars === bars && bar.lane === lane) {
        const [left, right] = [0, bars.length[bar.number]].map((ns) => clamp(axis.x(bars.start[bar.number] + ns), -2, axis.width + 2));
        Object.assign(context, { strokeStyle: colour("text"), lineWidth: 1.5 }).strokeRect(left, rowOf(bar.number) * BAR_ROW, right - left, BAR_ROW - 1);
      }
      if (merged) drawDensity(context, axis, merged, rows * BAR_ROW);
    },
    tip(axis, x, y) {
      if (y >= rows * BAR_ROW) {
        const bin = merged && binsOf(axis).find((each) => x < each.right);
        const [number] = bin ? binValues(merged, 1, bin) : [0];
        return number > 0 && [el("b", counted(number, `short ${noun}`)), el(".muted", `in ${duration(bin.ns)}, merged`)];
      }
      const bar = barAt(axis, x, y);
      return bar >= 0 && [
        el("b", bars.texts[bars.name[bar]]),
        el("div", `${duration(bars.length[bar])}, from ${moment(bars.start[bar], data.about.step / 10)}`),
        el(".muted", bars.texts[bars.detail[bar]]),
        bars.frame[bar] > 0 && el(".muted", frameText(bars.frame[bar] - 1)),
      ];
    },
    barAt(axis, x, y) {
      const bar = barAt(axis, x, y);
      return bar >= 0 && `${bars.id}.${bar}`;
    },
  };
}

function drawDensity(context, axis, series, top) {
  const bins = binsOf(axis).map((bin) => ({ ...bin, rate: binValues(series, 1, bin)[0] / bin.ns }));
  const most = highest(bins, (bin) => bin.rate);
  const path = new Path2D();
  for (const { left, right, rate } of bins) if (rate) path.rect(left, top + 8, right - left, -2 - (5 * rate) / most);
  paintAs(context, KINDS.at(-1), path);
}

/** Marks where data is missing. A loss is its start, its end and what to say of it. */
function lossTrack(losses) {
  return {
    height: 10,
    draw(context, axis) {
      const path = new Path2D();
      for (const [start, end] of losses) path.rect(axis.x(start), 1, Math.max(axis.x(end) - axis.x(start), 2), 8);
      paintAs(context, { id: "loss", texture: "backslashes" }, path);
    },
    tip(axis, x) {
      const near = losses.filter(([start, end]) => axis.x(start) - 3 <= x && x <= axis.x(end) + 3);
      return near.slice(0, 6).map(([, , text]) => el("div", text));
    },
  };
}

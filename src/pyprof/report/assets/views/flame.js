// The flame graph, with its root at the top. Only the boxes that are in sight and wide enough are drawn.

const FLAME_ROW = 21;
const NARROWEST_BOX = 0.6;

VIEWS.push({
  id: "flame",
  title: "Flame graph",
  order: 1,
  tools: ["metric", "invert"],
  isAvailable: () => Boolean(data.stacks),
  render: () => (profileOf().total ? new Flame(profileOf()).element : emptyNote("Nothing in this selection.")),
});

class Flame {
  constructor(profile) {
    this.profile = profile;
    this.found = foundFunctions();
    this.zoomed = this.current = rootBranch(profile, state.invert).follow(state.zoom);
    this.canvas = el("canvas", {
      id: "flame",
      tabindex: 0,
      role: "application",
      "aria-label": "Flame graph. The arrow keys move among its boxes, and Enter zooms.",
      "data-focus": "flame",
      onpointermove: (event) => this.hover(event, this.boxAt(event)?.branch),
      onpointerleave: (event) => this.hover(event, null),
      onclick: (event) => this.zoomTo(this.boxAt(event)?.branch),
      onkeydown: (event) => this.onKey(event),
      onfocus: () => this.draw(),
      onblur: () => this.draw(),
    });
    this.sheet = el(".flame-sheet", this.canvas);
    this.scroller = el(".flame-scroller", { onscroll: () => this.draw() }, this.sheet);
    this.status = el(".flame-status", { id: "flame-status", "aria-live": "polite" });
    const matched = this.found && profile.through(this.found).total;
    this.element = el(".flame", this.scroller, el("footer", this.status,
      this.found && el("span.chip.found", { id: "found", "data-value": matched }, `Found in ${profile.describe(matched)}`),
      this.zoomed.parent && el("button.button", { id: "flame-reset", onclick: () => go({ zoom: "" }) }, "Zoom out")));
    this.describe();
    whenSized(this.scroller, () => this.layOut());
  }

  /** By depth, the boxes from left to right. */
  layOut() {
    const isFirst = !this.rows;
    const width = (this.width = this.sheet.clientWidth);
    const scale = width / this.zoomed.value;
    this.rows = [];
    for (let branch = this.zoomed; branch; branch = branch.parent) this.rows[branch.depth] = [{ branch, left: 0, width }];
    for (let boxes = this.rows.at(-1); ; this.rows.push(boxes)) {
      boxes = boxes.flatMap(({ branch, left }) => branch.children.filter((child) => child.value * scale >= NARROWEST_BOX).map((child) => {
        left += child.value * scale;
        return { branch: child, left: left - child.value * scale, width: child.value * scale };
      }));
      if (!boxes.length) break;
    }
    this.sheet.style.height = `${this.rows.length * FLAME_ROW}px`;
    if (isFirst && this.zoomed.depth * FLAME_ROW > this.scroller.clientHeight / 2) this.scroller.scrollTop = (this.zoomed.depth - 2) * FLAME_ROW;
    this.draw();
  }

  draw() {
    if (!this.rows) return;
    const { scrollTop, clientHeight } = this.scroller;
    const context = prepare(this.canvas, this.width, Math.min(clientHeight, this.rows.length * FLAME_ROW));
    const first = Math.floor(scrollTop / FLAME_ROW);
    this.rows.slice(first, first + clientHeight / FLAME_ROW + 2).forEach((boxes, at) => {
      for (const box of boxes) this.drawBox(context, box, (first + at) * FLAME_ROW - scrollTop);
    });
  }

  drawBox(context, { branch, left, width }, top) {
    const inner = width > 2.5 ? width - 1 : width * 0.7;
    const shape = new Path2D();
    shape.roundRect(left, top, inner, FLAME_ROW - 1, inner > 6 ? 3 : 0);
    const isFound = this.found?.[branch.fn];
    const isFaded = this.found ? !isFound : branch.depth < this.zoomed.depth;
    context.globalAlpha = isFaded ? 0.35 : 1;
    paintAs(context, branch.parent ? kindOf(branch.fn) : { id: "marker" }, shape);
    context.globalAlpha = 1;
    const isPointed = branch === this.hovered || (branch === this.current && this.canvas.matches(":focus-visible"));
    if (isPointed || isFound) {
      context.strokeStyle = colour(isPointed ? "text" : "found");
      context.lineWidth = 1.5;
      context.beginPath();
      context.roundRect(left + 0.75, top + 0.75, Math.max(inner - 1.5, 0), FLAME_ROW - 2.5, inner > 6 ? 2.5 : 0);
      context.stroke();
    }
    if (width < 24) return;
    context.font = font(12, isFound ? 700 : 500);
    context.fillStyle = colour(isFaded ? "muted" : "on-box");
    const middle = top + FLAME_ROW / 2;
    const whole = branch.parent ? nameOf(branch.fn) : "all";
    const name = !branch.parent || context.measureText(whole).width <= inner - 10 ? whole : nameParts(branch.fn)[1];
    const used = writeWithin(context, name, left + 6, middle, inner - 10);
    const remark = `${share(branch.value, this.profile.total)}  ${branch.parent ? placeOf(branch.fn) : this.profile.amount(branch.value)}`;
    context.font = font(11);
    context.globalAlpha = 0.72;
    const fitting = [remark, remark.split("  ")[0]].find((text) => used + 20 + context.measureText(text).width < inner);
    if (fitting) context.fillText(fitting, left + used + 14, middle);
    context.globalAlpha = 1;
  }

  boxAt({ offsetX, offsetY }) {
    const boxes = this.rows?.[Math.floor((offsetY + this.scroller.scrollTop) / FLAME_ROW)];
    return boxes?.find((box) => offsetX >= box.left && offsetX < box.left + box.width);
  }

  hover(event, branch) {
    const { profile } = this;
    this.canvas.style.cursor = branch ? "pointer" : "";
    showTooltip(event, branch?.parent && [
      el("b.code-label", badge(branch.fn), nameOf(branch.fn)),
      el(".muted", fullPlaceOf(branch.fn)),
      stacklessNote(branch.fn),
      facts(["Total", profile.describe(branch.value)], !state.invert && ["Own", profile.describe(branch.own)]),
    ]);
    if (branch === this.hovered) return;
    this.hovered = branch;
    this.draw();
  }

  /** Says in words which box is the current one. */
  describe() {
    const { fn, value, parent } = this.current;
    const source = parent && sourceLink(fn);
    fill(this.status,
      parent ? functionLabel(fn) : el("span.name", "all"),
      el("span.figures", { "data-value": value }, this.profile.describe(value)),
      parent ? link({ view: "functions", fn, search: "" }, {}, "Callers and callees") : el("span.muted.hint", "Click a box to zoom to it."),
      source && link(source, {}, "Source"));
  }

  zoomTo(branch) {
    if (branch && branch !== this.zoomed) go({ zoom: branch.path });
  }

  onKey(event) {
    const { current } = this;
    const boxes = this.rows[current.depth];
    const at = boxes.findIndex((box) => box.branch === current);
    const moves = {
      ArrowUp: current.parent,
      ArrowDown: this.rows[current.depth + 1]?.find((box) => box.branch.parent === current)?.branch,
      ArrowLeft: boxes[at - 1]?.branch,
      ArrowRight: boxes[at + 1]?.branch,
    };
    const source = current.parent && sourceLink(current.fn);
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in moves) this.moveTo(moves[event.key] ?? current);
    else if (event.key === "Enter") this.zoomTo(current);
    else if (event.key === "Backspace") this.zoomTo(this.zoomed.parent);
    else if (event.key === "s" && source) go(source);
    else if (event.key === "f" && current.parent) go({ view: "functions", fn: current.fn, search: "" });
    else return;
    event.preventDefault();
  }

  moveTo(branch) {
    const top = branch.depth * FLAME_ROW;
    this.current = branch;
    this.scroller.scrollTop = clamp(this.scroller.scrollTop, top + FLAME_ROW - this.scroller.clientHeight, top);
    this.describe();
    this.draw();
  }
}

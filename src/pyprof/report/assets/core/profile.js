// One metric of the selection, laid over the tree.

const allMetrics = once(() => {
  const metrics = (data.stacks?.metrics ?? []).map((metric) => ({ ...metric, parts: [[metric, 1]] }));
  for (const insert of METRIC_SUMS) insert(metrics);
  return metrics;
});

const findMetric = (name) => allMetrics().find((metric) => metric.name === name);
const chosenMetric = () => findMetric(state.metric) ?? allMetrics()[0];

class Profile {
  /** `ownByFrame` has a value for each node of the frame tree. */
  constructor(metric, ownByFrame) {
    Object.assign(this, { metric, ownByFrame, total: sum(ownByFrame) });
    this.own = once(() => {
      const { nodeOf, size } = functionTree();
      const own = new Float64Array(size);
      for (let node = 0; node < nodeOf.length; node++) own[nodeOf[node]] += ownByFrame[node];
      return own;
    });
    this.totals = once(() => functionTree().totals(this.own()));
    this.functions = once(() => this.#functions());
  }

  /** Each function that is in a stack, with its own and total values. */
  #functions() {
    const tree = functionTree();
    const number = data.code.functions.name.length;
    const totals = tree.holding(this.totals(), number, (node) => tree.label[node]);
    const own = new Float64Array(number);
    this.own().forEach((value, node) => node && (own[tree.label[node]] += value));
    const rows = [];
    totals.forEach((total, fn) => total && rows.push({ fn, own: own[fn], total }));
    return rows;
  }

  /** The functions that call `fn`, or that it calls, each with the value of the stacks that hold such a call. */
  neighbours(fn, wantsCallers) {
    const tree = functionTree();
    const rows = [];
    const otherEnd = (node) => {
      const [caller, callee] = [tree.parent[node] ? tree.label[tree.parent[node]] : -1, tree.label[node]];
      return wantsCallers ? (callee === fn ? caller : -1) : caller === fn ? callee : -1;
    };
    tree.holding(this.totals(), data.code.functions.name.length, otherEnd).forEach((total, other) => total && rows.push({ fn: other, total }));
    return rows;
  }

  /** The part of it whose stacks hold one of some functions. */
  through(flags) {
    const { parent, label, size } = frameTree();
    const holds = new Uint8Array(size);
    for (let node = 1; node < size; node++) holds[node] = holds[parent[node]] || flags[data.code.frames.fn[label[node]]];
    return new Profile(this.metric, this.ownByFrame.map((value, node) => (holds[node] ? value : 0)));
  }

  /** The part of it that is CPU time with no stack. */
  stackless() {
    const { stackless } = data.code.functions;
    const { label } = functionTree();
    return stackless.length ? sum(functionTree().children(0), (node) => (stackless.includes(label[node]) ? this.totals()[node] : 0)) : 0;
  }

  /** By index of KINDS, the value of the stacks that end in that kind of code. */
  byKind() {
    const values = KINDS.map(() => 0);
    this.ownByFrame.forEach((value, node) => value && (values[kindIndexOfNode(node)] += value));
    return values;
  }

  amount(value) {
    return amount(value, this.metric.unit);
  }

  /** An amount with its share, and the count behind it if it is of samples. */
  describe(value) {
    const samples = this.metric.unit === "samples" ? ` · ${counted(value, "sample")}` : "";
    return `${this.amount(value)} · ${share(value, this.total)}${samples}`;
  }
}

function kindIndexOfNode(node) {
  return data.code.functions.kind[data.code.frames.fn[data.stacks.tree.frame[node]]];
}

/** The values of a metric that belong to the selected bar whenever they were, if its kind has such. */
function ownValuesOf(metric, chosen) {
  return chosen.stretches && chosen.bar.bars.ownValues?.[metric.name];
}

const profileCache = new Map();

function profileOf(metric = chosenMetric()) {
  const chosen = selection();
  if (profileCache.get(metric)?.key !== chosen.key) {
    const own = new Float64Array(data.stacks.tree.back.length);
    for (const [part, scale] of metric.parts) {
      const widened = part.isByProcess ? byProcess(chosen) : chosen;
      const ofBar = ownValuesOf(part, chosen);
      if (ofBar) for (let row = ofBar.first[chosen.bar.number]; row < ofBar.first[chosen.bar.number + 1]; row++) own[ofBar.key[row]] += ofBar.value[row] * scale;
      else if (chosen.isRange && part.timed) addRows(part.timed, "value", widened, own, scale);
      else addRows(part.whole, "value", timeless(widened), own, scale);
    }
    profileCache.set(metric, { key: chosen.key, profile: new Profile(metric, own) });
  }
  return profileCache.get(metric).profile;
}

// A branch is what the flame graph and the call tree walk. Its children are made when first asked for, the
// largest first, so a large tree costs only what is looked at.

class Branch {
  #children;

  constructor(profile, parent, fn, value, own, origin) {
    Object.assign(this, { profile, parent, fn, value, own, origin, depth: parent ? parent.depth + 1 : 0 });
  }

  get children() {
    return (this.#children ??= this.grow().sort((a, b) => b.value - a.value || a.fn - b.fn));
  }

  /** The functions that lead to it, as the fragment holds them. */
  get path() {
    const fns = [];
    for (let branch = this; branch.parent; branch = branch.parent) fns.push(branch.fn);
    return fns.reverse().join(".");
  }

  /** As far down a path as this profile goes. */
  follow(path) {
    let branch = this;
    for (const fn of path ? path.split(".") : []) {
      const child = branch.children.find((each) => each.fn === Number(fn));
      if (!child) break;
      branch = child;
    }
    return branch;
  }
}

/** From callers to callees. Its origin is a node of the function tree. */
class CalleeBranch extends Branch {
  grow() {
    const [tree, totals, own] = [functionTree(), this.profile.totals(), this.profile.own()];
    return tree.children(this.origin).filter((node) => totals[node])
      .map((node) => new CalleeBranch(this.profile, this, tree.label[node], totals[node], own[node], node));
  }
}

/** From callees to callers. Its origin holds, for each stack in it, the next node outward and then the value. */
class CallerBranch extends Branch {
  grow() {
    const { label, parent } = functionTree();
    const children = new Map();
    for (let at = 0; at < this.origin.length; at += 2) {
      const [node, value] = [this.origin[at], this.origin[at + 1]];
      if (!node) continue;
      if (!children.has(label[node])) children.set(label[node], new CallerBranch(this.profile, this, label[node], 0, 0, []));
      const child = children.get(label[node]);
      child.value += value;
      if (!this.parent) child.own += value;
      child.origin.push(parent[node], value);
    }
    return [...children.values()];
  }
}

function rootBranch(profile, inverted) {
  if (!inverted) return new CalleeBranch(profile, null, -1, profile.total, 0, 0);
  const stacks = [];
  profile.own().forEach((value, node) => value && stacks.push(node, value));
  return new CallerBranch(profile, null, -1, profile.total, 0, stacks);
}

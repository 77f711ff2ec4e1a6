// A tree in flat arrays. Node 0 is the root, and a parent comes before its children. Nothing here recurses.

class Tree {
  constructor(parent, label) {
    const size = parent.length;
    Object.assign(this, { parent, label, size });
    // In depth-first order a subtree is a range: from its root's position, for `extent` nodes.
    this.extent = this.totals(new Float64Array(size).fill(1));
    this.order = new Int32Array(size);
    this.position = new Int32Array(size);
    const nextFree = new Int32Array(size).fill(1);
    for (let node = 1; node < size; node++) {
      const position = nextFree[parent[node]];
      nextFree[parent[node]] += this.extent[node];
      nextFree[node] = position + 1;
      this.position[node] = position;
      this.order[position] = node;
    }
  }

  /** Each node's own value with those of all beneath it. */
  totals(own) {
    const totals = own.slice();
    for (let node = totals.length - 1; node > 0; node--) totals[this.parent[node]] += totals[node];
    return totals;
  }

  children(node) {
    const found = [];
    const end = this.position[node] + this.extent[node];
    for (let at = this.position[node] + 1; at < end; at += this.extent[this.order[at]]) found.push(this.order[at]);
    return found;
  }

  /** By key, the value of the stacks that hold a node with that key, however many times. A key of -1 is none. */
  holding(totals, keys, keyOf) {
    const values = new Float64Array(keys);
    const coveredUntil = new Int32Array(keys);
    for (let at = 1; at < this.size; at++) {
      const node = this.order[at];
      if (!totals[node]) {
        at += this.extent[node] - 1;
        continue;
      }
      const key = keyOf(node);
      if (key >= 0 && at >= coveredUntil[key]) {
        values[key] += totals[node];
        coveredUntil[key] = at + this.extent[node];
      }
    }
    return values;
  }
}

/** The tree as it was recorded. Its labels are frames. */
const frameTree = once(() => {
  const { back, frame } = data.stacks.tree;
  return new Tree(Int32Array.from(back).map((steps, node) => node - steps), frame);
});

/** The same without lines. Its labels are functions, and `nodeOf` leads to it from the frame tree. */
const functionTree = once(() => {
  const { back, frame } = data.stacks.tree;
  const [parent, label, nodeOf] = [0, 1, 2].map(() => new Int32Array(back.length));
  const nodesOfFunction = [];
  let size = 1;
  for (let node = 1; node < back.length; node++) {
    const [above, fn] = [nodeOf[node - back[node]], data.code.frames.fn[frame[node]]];
    const nodes = (nodesOfFunction[fn] ??= new Map());
    if (!nodes.has(above)) {
      [parent[size], label[size]] = [above, fn];
      nodes.set(above, size++);
    }
    nodeOf[node] = nodes.get(above);
  }
  return Object.assign(new Tree(parent.subarray(0, size), label.subarray(0, size)), { nodeOf });
});

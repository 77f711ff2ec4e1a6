// Has the trace engine of Chrome's DevTools read a trace, and prints each thread's tree of slices.
import fs from "node:fs";

const [engine, path] = process.argv.slice(2);
const { analyzeEvents } = await import(`${engine}/analyze-trace.mjs`);
const { parsedTrace } = await analyzeEvents(JSON.parse(fs.readFileSync(path, "utf8")).traceEvents);
const nested = (node) => [node.entry.name, ...node.children.map(nested)];
const trees = {};
for (const { threads } of parsedTrace.data.Renderer.processes.values())
  for (const [tid, { tree }] of threads) trees[tid] = [...(tree?.roots ?? [])].map(nested);
console.log(JSON.stringify(trees));

// Functions, frames and files, which the data refers to by number.

const KINDS = [
  { id: "python", title: "Python", badge: "Py" },
  { id: "library", title: "Python library", badge: "Lib" },
  { id: "builtin", title: "Built-in", badge: "Blt", texture: "lines" },
  { id: "native", title: "Native", badge: "C", texture: "stripes" },
  { id: "kernel", title: "Kernel", badge: "K", texture: "grid" },
  { id: "marker", title: "Other", badge: "–", texture: "dots" },
];
const LIBRARY_PREFIX = /^.*\/(?:site|dist)-packages\/|^.*\/lib(?:64)?\/python\d[\d.t]*\//;

const nameOf = (fn) => data.code.functions.name[fn];
const kindOf = (fn) => KINDS[data.code.functions.kind[fn]];
const isPython = (fn) => data.code.functions.kind[fn] < 2;

/** A library's file goes by its path in the library, and any other by as many last parts as tell it from the rest. */
const shortPaths = once(() => {
  const { paths } = data.code;
  const partsOf = paths.map((path) => path.split("/"));
  const fewest = (path) => (LIBRARY_PREFIX.test(path) ? path.replace(LIBRARY_PREFIX, "").split("/").length : path.endsWith("/__init__.py") ? 2 : 1);
  const lengths = paths.map(fewest);
  const spelt = (file) => partsOf[file].slice(-lengths[file]).join("/");
  for (let alike = [...paths.keys()]; alike.length; ) {
    const groups = [...Map.groupBy(alike, spelt).values()].filter((files) => files.length > 1);
    alike = groups.flat().filter((file) => lengths[file] < partsOf[file].length);
    for (const file of alike) lengths[file]++;
  }
  return paths.map((path, file) => (/^<frozen .*>$/.test(path) ? path.slice("<frozen ".length, -1) : spelt(file)));
});

const shortPath = (file) => shortPaths()[file];

function placeOf(fn, line, spell = shortPath) {
  const { file, image, line: firstLine } = data.code.functions;
  const number = line || firstLine[fn];
  const isBriefly = spell === shortPath;
  // A library's name says more than that of a source file which the reader does not have.
  if (file[fn] && (!isBriefly || !image[fn] || line || sourceTexts().has(file[fn]))) return spell(file[fn]) + (number ? `:${number}` : "");
  if (isBriefly && (kindOf(fn).id === "builtin" || nameOf(fn).includes("+0x"))) return "";
  return image[fn] ? spell(image[fn]).replace(isBriefly ? /\.cpython-[\w-]+/ : "", "") : kindOf(fn).id === "kernel" ? "kernel" : "";
}

const fullPlaceOf = (fn, line) => placeOf(fn, line, (file) => data.code.paths[file]);

/** By file, and then by line, its text. */
const sourceTexts = once(() =>
  new Map(data.code.sources.map(({ file, lines, texts }) => [file, new Map(texts.map((text, at) => [lines[at], text]))])));

/** The change of state that shows a line or a function in its source, or null if the bundle has none. */
function sourceLink(fn, line = "") {
  const file = data.code.functions.file[fn];
  return data.stacks && sourceTexts().has(file) ? { view: "source", file, line: line || "", fn, search: "" } : null;
}

/** What the search looks at in a function's label, with its tooltip. */
function functionTexts(fn, line) {
  return fn == null ? [MERGED_NAME] : [nameOf(fn), placeOf(fn, line), fullPlaceOf(fn, line), `${nameOf(fn)} ${placeOf(fn, line)}`];
}

/** The same for a frame, with the text of its line. */
function frameTexts(frame) {
  if (frame == null) return [MERGED_NAME];
  const [fn, line] = [data.code.frames.fn[frame], data.code.frames.line[frame]];
  return [...functionTexts(fn, line), sourceTexts().get(data.code.functions.file[fn])?.get(line)?.trim()];
}

/** For each function, whether the search finds it, or one of its lines as FILE:LINE. Null with no search. */
function foundFunctions() {
  const matches = searcher();
  if (!matches) return null;
  const { name, file, image } = data.code.functions;
  const files = data.code.paths.map((path, each) => each > 0 && (matches(shortPath(each)) || matches(path)));
  const found = name.map((text, fn) => files[file[fn]] || files[image[fn]] || matches(text) || matches(placeOf(fn)));
  if (/:\d/.test(state.search)) {
    name.forEach((_, fn) => (found[fn] ||= functionTexts(fn).some(matches)));
    data.code.frames.fn.forEach((fn, frame) => (found[fn] ||= functionTexts(fn, data.code.frames.line[frame]).some(matches)));
  }
  return found;
}

/** A Python name's class or outer function, which is the first to go where room is short, and the rest. */
function nameParts(fn) {
  const cut = isPython(fn) ? nameOf(fn).lastIndexOf(".") + 1 : 0;
  return [nameOf(fn).slice(0, cut), nameOf(fn).slice(cut)];
}

function stacklessNote(fn) {
  return data.code.functions.stackless.includes(fn) && el(".muted.stackless", "CPU time that the kernel counted, but that has no stack. It may belong to any function.");
}

function badge(fn) {
  const kind = kindOf(fn);
  return el(`span.badge.${kind.id}`, { title: kind.title }, kind.badge);
}

/** A function's badge, name and place. With `changes`, it is a link. */
function functionLabel(fn, line, changes, attributes = {}) {
  const [outer, inner] = nameParts(fn);
  const name = outer ? el("span.name.nested", el("span", outer), el("span", inner)) : el("span.name", inner);
  const parts = [badge(fn), name, el("span.place", placeOf(fn, line))];
  const all = { class: "code-label", title: `${nameOf(fn)}\n${fullPlaceOf(fn, line)}`, ...attributes };
  return changes ? link(changes, all, parts) : el("span", all, parts);
}

/** A frame, which leads to its source with some metric. */
function frameLabel(frame, metric, withText = false) {
  if (frame == null) return el("span.muted", MERGED_NAME);
  const [fn, line] = [data.code.frames.fn[frame], data.code.frames.line[frame]];
  const changes = sourceLink(fn, line);
  const label = functionLabel(fn, line, changes && { ...changes, metric });
  const text = withText && sourceTexts().get(data.code.functions.file[fn])?.get(line);
  if (text) label.lastChild.append(el("code.excerpt", text.trim()));
  return label;
}

/** A column of frames. `metric` is one, or gives that of a row. */
function frameColumn(id, title, frameOf, metric, withText = false) {
  const cell = (row) => frameLabel(frameOf(row), typeof metric === "function" ? metric(row) : metric, withText);
  return { ...textColumn(id, title, (row) => frameText(frameOf(row)), cell), texts: (row) => frameTexts(frameOf(row)) };
}

/** The same where a row may have none. */
function optionalFrameColumn(id, title, frameOf, metric, withText = false) {
  const column = frameColumn(id, title, frameOf, metric, withText);
  const ifAny = (name) => [name, (row) => (frameOf(row) == null ? "" : column[name](row))];
  return { ...column, ...Object.fromEntries(["value", "cell", "texts"].map(ifAny)) };
}

function frameText(frame) {
  if (frame == null) return MERGED_NAME;
  const fn = data.code.frames.fn[frame];
  return `${nameOf(fn)} ${placeOf(fn, data.code.frames.line[frame])}`;
}

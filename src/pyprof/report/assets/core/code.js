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

/** A library's file goes by its path in the library, and any other by its base name. */
function shortPath(file) {
  const path = data.code.paths[file];
  if (/^<frozen .*>$/.test(path)) return path.slice("<frozen ".length, -1);
  if (LIBRARY_PREFIX.test(path)) return path.replace(LIBRARY_PREFIX, "");
  return path.split("/").slice(path.endsWith("/__init__.py") ? -2 : -1).join("/");
}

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
  return data.stacks && sourceTexts().has(file) ? { view: "source", file, line: line || "", fn } : null;
}

/** For each function, whether the search finds it. Null with no search. */
function foundFunctions() {
  const matches = searcher();
  if (!matches) return null;
  const files = data.code.paths.map((_, file) => file > 0 && matches(shortPath(file)));
  const { name, file, image } = data.code.functions;
  return name.map((text, fn) => matches(text) || files[file[fn] || image[fn]]);
}

/** A Python name's class or outer function, which is the first to go where room is short, and the rest. */
function nameParts(fn) {
  const cut = isPython(fn) ? nameOf(fn).lastIndexOf(".") + 1 : 0;
  return [nameOf(fn).slice(0, cut), nameOf(fn).slice(cut)];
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
  const label = functionLabel(fn, line, changes && { ...changes, metric, search: "" });
  const text = withText && sourceTexts().get(data.code.functions.file[fn])?.get(line);
  if (text) label.lastChild.append(el("code.excerpt", text.trim()));
  return label;
}

function frameText(frame) {
  if (frame == null) return MERGED_NAME;
  const fn = data.code.frames.fn[frame];
  return `${nameOf(fn)} ${placeOf(fn, data.code.frames.line[frame])}`;
}

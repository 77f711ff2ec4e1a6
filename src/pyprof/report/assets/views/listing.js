// A file's text, for any view that has figures by line.

const MOST_LISTED_LINES = 2000;
const TOKENS = new RegExp([
  /(?<comment>#(?!\s*(?:include|define|if|endif|else|pragma)\b).*|\/\*.*?(?:\*\/|$)|(?<=^\s*|[;{}]\s*)\/\/.*)/,
  /(?<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')/,
  /(?<keyword>\b(?:and|as|assert|async|await|break|case|class|const|continue|def|del|do|elif|else|except|finally|fn|for|from|func|if|import|in|is|lambda|let|not|or|pass|raise|return|static|struct|switch|try|while|with|yield|None|True|False)\b)/,
  /(?<number>\b\d[\w.]*)/,
].map((pattern) => pattern.source).join("|"), "g");

function highlighted(text) {
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(TOKENS)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    parts.push(text.slice(done, match.index), el(`span.token-${kind}`, match[0]));
    done = match.index + match[0].length;
  }
  return [...parts, text.slice(done)];
}

/** The line that the state names, if that is in this file. */
function askedLine(file) {
  return (String(file) === state.file && Math.max(indexIn(state.line, Infinity), 0)) || null;
}

/** Those of a file's lines that the search finds, by their text or as FILE:LINE. */
function foundLines(file, texts) {
  const matches = searcher();
  const isPlace = /:\d+\$?$/.test(state.search);
  return matches ? [...texts].filter(([line, text]) => matches(text) || (isPlace && matches(`${data.code.paths[file]}:${line}`))).map(([line]) => line) : [];
}

/**
 * The lines of `texts`, and those of `wanted` that have none. `decorate(line)` gives a row's cells and attributes.
 * Each of `jumps` is an id, a title and some lines in order: a button that goes to the next of them.
 */
function listing({ file, texts, line: asked, wanted, headings, decorate, jumps = [] }) {
  const all = [...new Set([...texts.keys(), ...wanted])].sort((a, b) => a - b);
  const found = foundLines(file, texts);
  const isFound = new Set(found);
  const target = found.find((line) => line >= asked) ?? found[0] ?? asked;
  const position = Math.min(bisect(all.length, (at) => !(all[at] < target)), all.length - 1);
  const current = target == null ? null : all[position];
  const from = clamp(position - MOST_LISTED_LINES / 2, 0, Math.max(all.length - MOST_LISTED_LINES, 0));
  const lines = all.slice(from, from + MOST_LISTED_LINES);
  // While there is a search, the current line is one of its matches.
  const goTo = (line) => go({ file, line, search: isFound.has(line) ? state.search : "" });
  const gap = (content) => el("tr.gap", el("td", { colspan: headings.length + 1 }), el("td.text", content));
  const beyond = (number, side, line) => number > 0 && gap(el("button.more", { id: `lines-${side}`, onclick: () => goTo(line) }, `Show the ${counted(number, "line")} ${side}`));
  const rows = lines.flatMap((line, at) => {
    const { cells, ...attributes } = decorate(line);
    const text = texts.has(line) ? highlighted(texts.get(line)) : el("span.muted", "(this line's text is not in the bundle)");
    const row = el(isFound.has(line) ? "tr.found" : "tr", { "data-line": line, "aria-current": line === current ? "true" : null, ...attributes },
      cells, el("td.number", line), el("td.text", text));
    return at && line > lines[at - 1] + 1 ? [gap(`⋯ ${counted(line - lines[at - 1] - 1, "line")}`), row] : [row];
  });
  const jump = ([id, title, some]) => some.length > 0
    && el("button.small", { id, "data-focus": id, onclick: () => goTo(some.find((line) => line > current) ?? some[0]) }, title);
  const onkeydown = (event) => event.key === "Enter" && indexIn(event.target.value.trim(), Infinity) > 0 && goTo(Number(event.target.value));
  const head = el("tr", headings.map((title) => el("th", title)), el("th.number"), el("th.text"));
  const pane = el(".listing", { tabindex: 0, "aria-label": "Source" }, el("table", { "data-table": "source" }, el("thead", head),
    el("tbody", beyond(from, "before", all[from - 1]), rows, beyond(all.length - from - lines.length, "after", all[from + lines.length]))));
  queueMicrotask(() => {
    const row = pane.querySelector("[aria-current]");
    if (row) pane.scrollTop = row.offsetTop - pane.clientHeight / 2;
  });
  return el(".pane.file",
    el(".file-bar",
      el("code", { id: "source-path" }, data.code.paths[file]),
      [["next-found", `Next match, of ${count(found.length)}`, found], ...jumps].map(jump),
      el("input", { id: "go-to-line", "data-focus": "go-to-line", inputmode: "numeric", placeholder: "Go to line", "aria-label": "Go to line", onkeydown })),
    pane);
}

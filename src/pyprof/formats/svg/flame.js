// Zoom, search and details for the flame graph. Names only ever pass through textContent.
"use strict";
const PADDING_PX = 5, NARROWEST_PX = 0.3, THIN_PX = 4, DETAILS_PX = 48;
const HINT = ["Width is the share of the total, and callees lie beneath their callers.",
              "Click a box to zoom. Press / to search, and Esc to go back."];
const root = document.querySelector("svg"), graph = document.getElementById("boxes");

// In depth-first order, which the search relies on.
const boxes = Array.from(graph.children, element => {
  const title = element.querySelector("title");
  const [name, figures, place] = title.textContent.split("\n");
  const start = Number(element.dataset.start), value = Number(element.dataset.value);
  return {element, name, figures, place, start, end: start + value, value,
          y: Number(element.getAttribute("y")), text: element.querySelector("text")};
});
const all = boxes[0], boxOf = new Map(boxes.map(box => [box.element, box]));
let focus = all;

function add(parent, tag, properties) {
  const element = document.createElementNS("http://www.w3.org/1999/xhtml", tag);
  return parent.appendChild(Object.assign(element, properties));
}

const overlay = root.appendChild(document.createElementNS(root.namespaceURI, "foreignObject"));
for (const [key, value] of [["id", "overlay"], ["width", "100%"], ["height", "100%"]]) overlay.setAttribute(key, value);
const controls = add(overlay, "div", {id: "controls"});
const found = add(controls, "span", {id: "found"});
const field = add(controls, "input", {id: "search", type: "search", placeholder: "Search: text or regex", spellcheck: false});
const reset = add(controls, "button", {id: "reset", textContent: "Reset zoom"});
const details = add(overlay, "div", {id: "details"});
const detailLines = HINT.map(textContent => add(details, "div", {textContent}));

const ruler = add(overlay, "canvas", {hidden: true}).getContext("2d");
ruler.font = `12px ${getComputedStyle(root).fontFamily}`;

function fitted(name, roomPx) {
  if (roomPx < 18) return "";
  const widthPx = ruler.measureText(name).width;
  if (widthPx <= roomPx) return name;
  const characters = Array.from(name);
  for (let count = Math.floor(characters.length * roomPx / widthPx); count > 1; count--) {
    const cut = characters.slice(0, count).join("") + "…";
    if (ruler.measureText(cut).width <= roomPx) return cut;
  }
  return "";
}

function draw() {
  const fullPx = graph.width.baseVal.value;
  for (const box of boxes) {
    const covers = box.y <= focus.y && box.start <= focus.start && box.end >= focus.end;
    const inside = box.y > focus.y && box.start >= focus.start && box.end <= focus.end;
    const width = covers ? 1 : inside ? box.value / focus.value : 0, classes = box.element.classList;
    if (classes.toggle("hidden", width * fullPx < NARROWEST_PX)) continue;
    classes.toggle("caller", covers && box !== focus);
    classes.toggle("thin", width * fullPx < THIN_PX);
    box.element.setAttribute("x", `${covers ? 0 : 100 * (box.start - focus.start) / focus.value}%`);
    box.element.setAttribute("width", `${100 * width}%`);
    box.text.textContent = fitted(box.name, width * fullPx - 2 * PADDING_PX);
  }
  reset.hidden = focus === all;
  pin();
}

// Keeps the details at the bottom of the window, however deep the graph is.
function pin() {
  const page = root.getBoundingClientRect();
  details.style.top = `${Math.min(page.height, innerHeight - page.top) - DETAILS_PX}px`;
}

function zoom(box) {
  focus = box;
  draw();
}

// A name with brackets is found as it is typed. Capital letters make the search case-sensitive.
function matcher(query) {
  const fold = query === query.toLowerCase();
  let pattern = null;
  try { pattern = new RegExp(query, fold ? "i" : ""); } catch { /* It is plain text, then. */ }
  return name => (fold ? name.toLowerCase() : name).includes(query) || Boolean(pattern?.test(name));
}

function search() {
  const query = field.value, matches = matcher(query);
  let value = 0, countedUntil = 0;
  for (const box of boxes) {
    const isFound = box.element.classList.toggle("found", query !== "" && box !== all && matches(box.name));
    if (isFound && box.start >= countedUntil) {
      value += box.value;
      countedUntil = box.end;
    }
  }
  graph.classList.toggle("searching", query !== "");
  const percent = 100 * value / all.value, isPartial = graph.dataset.leftOut !== "0";
  const share = value === all.value ? "100" : percent < 0.05 ? percent.toPrecision(1) : Math.min(percent, 99.9).toFixed(1);
  const none = isPartial ? "No match among the boxes drawn" : "No match";
  found.textContent = !query ? "" : !value ? none : `${isPartial ? "At least " : ""}${share}% of all`;
}

function describe(box) {
  const lines = box ? [box.name, [box.figures, box.place].filter(Boolean).join("  ·  ")] : HINT;
  lines.forEach((line, row) => { detailLines[row].textContent = line; });
}

const boxAt = event => boxOf.get(event.target.closest(".box"));
graph.addEventListener("click", event => zoom(boxAt(event) ?? focus));
graph.addEventListener("mouseover", event => describe(boxAt(event)));
graph.addEventListener("mouseleave", () => describe(null));
reset.addEventListener("click", () => zoom(all));
field.addEventListener("input", search);
addEventListener("resize", draw);
addEventListener("scroll", pin);
addEventListener("keydown", event => {
  if (event.key === "Escape") {
    if (field.value) field.value = ""; else zoom(all);
    field.blur();
    search();
  } else if (event.target !== field && (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey)))) {
    event.preventDefault();
    field.focus();
  }
});
draw();

// Builds elements. Text from a recording only ever becomes a text node or an attribute's value.

/** el("a.big.red", {href}, ...children). The attributes may be left out. */
function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const [key, each] of Object.entries(value)) element.style.setProperty(key, each);
    else if (value === true && !name.startsWith("aria-")) element.setAttribute(name, "");
    else if (value != null && (value !== false || name.startsWith("aria-"))) element.setAttribute(name, value);
  }
  return fill(element, children);
}

/** Replaces an element's children. Those that are false, null or undefined are left out. */
function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const byId = (id) => document.getElementById(id);

const ICONS = {
  overview: "M8 1.8a4.3 4.3 0 0 0-2.5 7.8v1.9h5V9.6A4.3 4.3 0 0 0 8 1.8zM6.2 14h3.6",
  flame: "M2 2.5h12v3.5H2zM2 6h8.5v3.7H2zM2 9.7h4.5v3.8H2z",
  tree: "M2 3h8M4.5 3v10H7M4.5 8H7M9.5 8H14M9.5 13H14",
  functions: "M11.5 2.5c-2.5-.6-3 1-3.3 3L7.5 11c-.3 2-1 3-3.2 2.5M5 6.5h6",
  source: "M5.5 4 1.8 8l3.7 4M10.5 4l3.7 4-3.7 4",
  processes: "M4 4h8v8H4zM6.5 1.5V4M9.5 1.5V4M6.5 12v2.5M9.5 12v2.5M1.5 6.5H4M1.5 9.5H4M12 6.5h2.5M12 9.5h2.5",
  chevron: "m6 4 4 4-4 4",
  close: "m4.5 4.5 7 7m0-7-7 7",
  theme: "M13.5 9.5A5.8 5.8 0 0 1 6.5 2.5a5.8 5.8 0 1 0 7 7z",
  keys: "M1.5 4h13v8h-13zM5 9.5h6M4.5 6.5h.01M8 6.5h.01M11.5 6.5h.01",
  warning: "M8 2.2 1.7 13.3h12.6zM8 6.5v3M8 11.4v.01",
  note: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2zM8 7.5V11M8 5.2v.01",
  arrow: "M3 8h10M9 4l4 4-4 4",
};

function icon(name, shape = ICONS[name] ?? "") {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", shape);
  svg.append(path);
  return svg;
}

/** A link to the page in another state. */
function link(changes, attributes, ...children) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
  };
  return el("a", { href: fragmentOf(stateWith(changes)), onclick, ...attributes }, ...children);
}

function showTooltip(event, ...children) {
  const tooltip = fill(byId("tooltip"), children);
  tooltip.hidden = !tooltip.childNodes.length;
  const { width, height } = tooltip.getBoundingClientRect();
  const top = event.clientY + 18 + height < innerHeight ? event.clientY + 18 : event.clientY - height - 12;
  tooltip.style.translate = `${clamp(event.clientX + 14, 4, innerWidth - width - 8)}px ${Math.max(top, 4)}px`;
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}

/** Pairs of a label and a value. Those that are missing are left out. */
function facts(...pairs) {
  return el("dl.facts", pairs.filter(Boolean).map(([label, value]) => [el("dt", label), el("dd", value)]));
}

/** Large figures in a row: each a label, a value, and a smaller remark. */
function tiles(...triples) {
  return el(".tiles", triples.filter(Boolean).map(([label, value, remark]) =>
    el(".tile", { "data-tile": label }, el(".tile-label", label), el(".tile-value", value), el(".tile-remark", remark))));
}

function card(title, remark, ...children) {
  return el("section.card", el("header", el("h2", title), remark && el("span.remark", remark)), children);
}

/** Marks an element as what the findings of some rules lead to. */
function evidenceOf(rules, element) {
  return rules.includes(state.at) ? Object.assign(element, { id: "evidence" }) : element;
}

/** Says beside some figures what they cover. */
function remarkOn(id, text) {
  return text && el("span.remark", { id }, icon("note"), text);
}

function emptyNote(text) {
  return el(text === NO_MATCH ? "p.empty.no-match" : "p.empty", text);
}

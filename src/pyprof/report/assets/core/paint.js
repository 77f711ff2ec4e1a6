// Drawing on a canvas in the page's colours. A class of thing has a texture too, for eyes that lack the colour.

const paintCache = new Map();

function cached(key, make) {
  if (!paintCache.has(key)) paintCache.set(key, make());
  return paintCache.get(key);
}

/** One of the colours of styles/theme.css. */
function colour(name) {
  return cached(name, () => {
    const probe = document.body.appendChild(el("i", { style: { color: `var(--${name})` } }));
    const found = getComputedStyle(probe).color;
    probe.remove();
    return found;
  });
}

function font(pixels, weight = 400) {
  return `${weight} ${pixels}px ${cached("font", () => getComputedStyle(document.body).fontFamily)}`;
}

const TEXTURES = {
  stripes: "M-1 1l2-2M0 6l6-6M5 7l2-2",
  backslashes: "M-1 5l2 2M0 0l6 6M5-1l2 2",
  grid: "M0 6l6-6M0 0l6 6",
  lines: "M2.5 0v6",
  dots: "M1 1.5h1M4 4.5h1",
};

function texture(name, ink = "texture") {
  return cached(`${name} ${ink} ${devicePixelRatio}`, () => {
    const pixels = Math.round(6 * devicePixelRatio);
    const context = el("canvas", { width: pixels, height: pixels }).getContext("2d");
    context.scale(pixels / 6, pixels / 6);
    context.strokeStyle = colour(ink);
    context.stroke(new Path2D(TEXTURES[name]));
    const pattern = context.createPattern(context.canvas, "repeat");
    pattern.setTransform(new DOMMatrix().scale(1 / devicePixelRatio));
    return pattern;
  });
}

/** Fills a path as a class of thing: an object with an `id`, which names its colour, and perhaps a `texture`. */
function paintAs(context, look, path) {
  context.fillStyle = colour(look.id);
  context.fill(path);
  if (!look.texture) return;
  context.fillStyle = texture(look.texture);
  context.fill(path);
}

/** Sizes and clears a canvas. Its context then counts in CSS pixels. */
function prepare(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  return context;
}

/** Writes as much of a text as fits, and gives the width that it took. */
function writeWithin(context, text, x, y, room) {
  let shown = text.slice(0, Math.ceil(room / 3));
  let { width } = context.measureText(shown);
  for (let length = shown.length; width > room; ({ width } = context.measureText(shown))) {
    length = Math.min(length - 1, Math.floor((length * room) / width));
    if (length < 2) return room;
    shown = `${text.slice(0, length)}…`;
  }
  context.fillText(shown, x, y);
  return width;
}

function swatch(look) {
  const canvas = el("canvas.swatch", { "aria-hidden": true });
  const shape = new Path2D();
  shape.roundRect(0, 0, 12, 12, 3);
  paintAs(prepare(canvas, 12, 12), look, shape);
  return Object.assign(canvas, { look });
}

function legend(looks, remarkOf = () => null) {
  return el("span.legend", looks.map((look) => el("span", swatch(look), look.title, el("b", remarkOf(look)))));
}

/** One bar in parts, from pairs of a look and a value, with its legend. */
function splitBar(parts) {
  const shown = new Map(parts.filter(([, value]) => value > 0));
  const total = sum(shown.values());
  const pieces = [...shown].map(([look, value]) =>
    el("span", { title: look.title, "data-texture": look.texture, style: { "flex-grow": value / total, "background-color": `var(--${look.id})` } }));
  return el(".split", el(".split-bar", pieces), legend([...shown.keys()], (look) => share(shown.get(look), total)));
}

/** Calls `draw` now and whenever an element's size changes. */
function whenSized(element, draw) {
  const observer = new ResizeObserver(() => (element.isConnected ? draw() : observer.disconnect()));
  observer.observe(element);
}

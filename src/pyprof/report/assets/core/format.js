// Quantities as people read them. The same rules as formats/units.py.

function threeDigits(number) {
  return number.toFixed(number < 9.995 ? 2 : number < 99.95 ? 1 : 0);
}

function duration(ns) {
  if (ns >= 3600e9) {
    const minutes = Math.round(ns / 60e9);
    return `${Math.floor(minutes / 60)} h ${String(minutes % 60).padStart(2, "0")} min`;
  }
  for (const [unit, unitNs] of [["s", 1e9], ["ms", 1e6], ["µs", 1e3]]) {
    if (ns >= unitNs * 0.9995) return `${threeDigits(ns / unitNs)} ${unit}`;
  }
  return ns ? `${Math.round(ns)} ns` : "0 s";
}

function size(bytes) {
  for (const [unit, power] of [["TiB", 4], ["GiB", 3], ["MiB", 2], ["KiB", 1]]) {
    if (bytes >= 1024 ** power) return `${threeDigits(bytes / 1024 ** power)} ${unit}`;
  }
  return `${Math.round(bytes)} B`;
}

const NUMBERS = new Intl.NumberFormat("en-US");

function count(number) {
  return NUMBERS.format(Math.round(number));
}

function counted(number, noun, plural = `${noun}s`) {
  return `${count(number)} ${number === 1 ? noun : plural}`;
}

/** Says 0 only for nothing, and 100 only for everything. */
function share(part, whole) {
  if (!part || !whole) return "0%";
  if (part >= whole) return "100%";
  const percent = (100 * part) / whole;
  return percent < 0.05 ? "<0.1%" : `${Math.min(percent, 99.9).toFixed(1)}%`;
}

/** A moment of the recording, with the digits that tell it from one a step later. */
function moment(ns, stepNs) {
  const [unit, unitNs] = data.about.duration < 1e9 ? ["ms", 1e6] : ["s", 1e9];
  return `${(ns / unitNs).toFixed(clamp(Math.ceil(-Math.log10(stepNs / unitNs) - 1e-9), 0, 9))} ${unit}`;
}

function amount(value, unit) {
  if (unit === "samples") return duration(value * data.about.interval);
  if (unit === "number") return String(Number(value.toPrecision(6)));
  return (unit === "ns" ? duration : unit === "bytes" ? size : count)(value);
}

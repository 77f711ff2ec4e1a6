// Reads the block that packing.py wrote.

let data;

async function loadData() {
  const element = document.getElementById("data");
  const deflated = new Blob([fromBase64(element.textContent)]).stream();
  element.remove();
  const block = await new Response(deflated.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  const length = new DataView(block).getUint32(0, true);
  data = JSON.parse(new TextDecoder().decode(new Uint8Array(block, 4, length)));
  reviveColumns(data, new Uint8Array(block, 4 + length));
}

function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return bytes;
}

function reviveColumns(holder, planes) {
  for (const key of Array.isArray(holder) ? holder.keys() : Object.keys(holder)) {
    const value = holder[key];
    if (value?.$column) holder[key] = readColumn(planes, ...value.$column);
    else if (value && typeof value === "object") reviveColumns(value, planes);
  }
}

function readColumn(planes, offset, length, width) {
  const values = width < 4 ? new Int32Array(length) : new Float64Array(length);
  for (let plane = width - 1; plane >= 0; plane--) {
    const bytes = new (plane === 7 ? Int8Array : Uint8Array)(planes.buffer, planes.byteOffset + offset + plane * length, length);
    for (let at = 0; at < length; at++) values[at] = values[at] * 256 + bytes[at];
  }
  return values;
}

/** A function of no arguments that does its work once. */
function once(make) {
  let made;
  return () => (made ??= make());
}

function sum(values, of = (value) => value) {
  let total = 0;
  for (const value of values) total += of(value);
  return total;
}

function highest(values, of = (value) => value) {
  let most = 0;
  for (const value of values) most = Math.max(most, of(value));
  return most;
}

function clamp(value, least, most) {
  return Math.max(least, Math.min(value, most));
}

/** The first index below `length` for which `isPast` holds. */
function bisect(length, isPast) {
  let low = 0;
  for (let high = length; low < high; ) {
    const middle = (low + high) >> 1;
    if (isPast(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

// Unpack what the file holds. The scripts of this folder are joined into one module, in the order of report.py.
const NONE = 255, INDEX_STEPS = 20;
const element = (id) => document.getElementById(id);

function unpack(id) {
  const letters = atob(element(id).textContent), bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

async function loadLibrary() {
  const script = document.createElement("script");
  script.textContent = await unpack("library").text();
  document.head.append(script);
}

async function loadData() {
  const buffer = await unpack("data").arrayBuffer(), bytes = new Uint8Array(buffer);
  let at = 4 + new DataView(buffer).getUint32(0, true);
  const about = JSON.parse(new TextDecoder().decode(bytes.subarray(4, at)));
  for (const [name, type, size] of about.arrays) {
    const values = new { uint8: Uint8Array, uint32: Uint32Array, float32: Float32Array }[type](size);
    const own = new Uint8Array(values.buffer), width = values.BYTES_PER_ELEMENT;
    for (let rank = 0; rank < width; rank++) for (let i = rank; i < own.length; i += width) own[i] = bytes[at++];
    about[name] = values;
  }
  return about;
}

const [data] = await Promise.all([loadData(), loadLibrary()]);
const ROADS = data.names.length;

const starts = new Uint32Array(data.sizes.length + 1), points = new Float64Array(data.steps.length);
data.sizes.forEach((size, line) => { starts[line + 1] = starts[line] + size; });
for (let i = 0, place = [0, 0]; i < points.length; i++) {
  points[i] = (place[i % 2] += (data.steps[i] >>> 1) ^ -(data.steps[i] & 1)) / 1e6;
}

const pointAt = (i) => [points[2 * i], points[2 * i + 1]];
const pathOf = (road) => Array.from({ length: data.sizes[road] }, (_, i) => pointAt(starts[road] + i));
const nameOf = (road) => data.names[road] || `Unnamed ${data.classes[road].replace("_", " ")} road`;
const cellOf = (days, period) => data.cells.findIndex(([kind, name]) => kind === days && name === period);
const rowOf = (grid, cell) => data[grid].subarray(cell * ROADS, (cell + 1) * ROADS);
const hourName = (hour) => `h${String(hour).padStart(2, "0")}`;
const hourOf = (period) => (/^h\d\d$/.test(period) ? Number(period.slice(1)) : null);

// Text only ever enters the page as text.
function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null));
  return node;
}

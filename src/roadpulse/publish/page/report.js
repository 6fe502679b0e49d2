// Warm to cool, which readers who confuse red and green can follow too.
const BANDS = [
  [0, [226, 52, 74]], [10, [244, 115, 62]], [20, [252, 183, 92]], [30, [250, 238, 170]],
  [45, [160, 220, 232]], [60, [84, 168, 240]], [80, [104, 116, 255]],
];
const WHOLE_DAY = 24;
const MAJOR = /^(motorway|trunk|primary)$/;
const element = (id) => document.getElementById(id);
const colourOf = (kmh) => BANDS.findLast(([from]) => kmh >= from)[1];

function unpack(id) {
  const bytes = Uint8Array.from(atob(element(id).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

async function loadLibrary() {
  const script = document.createElement("script");
  script.textContent = await unpack("library").text();
  document.head.append(script);
}

function decodePaths({ sizes, steps }) {
  let lon = 0, lat = 0, at = 0;
  return sizes.map((size) => Array.from({ length: size }, () => [(lon += steps[at++]) / 1e6, (lat += steps[at++]) / 1e6]));
}

function decodeCells({ roadSteps, kmh, passes }) {
  let road = 0;
  return roadSteps.map((step, i) => ({ road: (road += step), kmh: kmh[i], passes: passes[i] }));
}

// A few far trips must not shrink the town to a dot.
function openingView(paths) {
  const { clientWidth: width, clientHeight: height } = element("map");
  if (!paths.length) return { longitude: 0, latitude: 0, zoom: 1 };
  const trim = paths.length > 2000 ? 0.015 : 0;
  const corner = (share) => [0, 1].map((axis) => {
    const sorted = Float64Array.from(paths.flatMap((path) => [path[0][axis], path.at(-1)[axis]])).sort();
    return sorted[Math.round(share * (sorted.length - 1))];
  });
  const { longitude, latitude, zoom } = new deck.WebMercatorViewport({ width, height })
    .fitBounds([corner(trim), corner(1 - trim)], { padding: 30, maxZoom: 17 });
  return { longitude, latitude, zoom };
}

function drawHistogram({ histogram, thresholdS }) {
  const add = (tag, attributes, text = "") => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.textContent = text;
    return element("histogram").appendChild(node);
  };
  const span = Math.min(Math.max(900, 300 * Math.ceil(thresholdS / 200)), 3600);
  const x = (seconds) => 6 + (288 * Math.min(seconds, span)) / span;
  const counts = histogram.standstills.slice(0, span / 30);
  const tallest = Math.log1p(Math.max(1, ...counts));
  counts.forEach((count, i) => {
    const from = histogram.bucket_s[i], height = (108 * Math.log1p(count)) / tallest;
    const bar = add("rect", { x: x(from), y: 116 - height, width: 0.85 * (x(30) - x(0)), height, class: from < thresholdS ? "traffic" : "stop" });
    bar.append(add("title", {}, `${from}–${from + 30} s: ${count.toLocaleString("en")} standstills`));
  });
  for (let third = 0; third < 3; third++) add("text", { x: x((third * span) / 3), y: 129 }, third ? `${(third * span) / 180} min` : "0");
  add("line", { x1: x(thresholdS), x2: x(thresholdS), y1: 0, y2: 116 });
  add("text", { x: Math.min(x(thresholdS) + 5, 215), y: 9, class: "threshold" }, `threshold ${thresholdS} s`);
}

function drawControls(periods) {
  BANDS.forEach(([from, colour], i) => {
    const band = element("legend").appendChild(document.createElement("span"));
    band.style.borderColor = `rgb(${colour})`;
    band.textContent = i === BANDS.length - 1 ? `${from} km/h` : from;
  });
  const volumes = periods.slice(0, WHOLE_DAY).map(({ passes }) => passes.reduce((sum, n) => sum + n, 0));
  for (const volume of volumes) {
    element("hours").appendChild(document.createElement("div")).style.height = `${(100 * volume) / Math.max(1, ...volumes)}%`;
  }
}

function describePeriod(period, { kmh, fleetKmh }) {
  const clock = (hour) => `${String(hour).padStart(2, "0")}:00`;
  element("period").textContent = period === WHOLE_DAY ? "All day" : `${clock(period)}–${clock(period + 1)}`;
  element("period-facts").textContent = kmh.length ? `${kmh.length.toLocaleString("en")} road${kmh.length > 1 ? "s" : ""}, ${fleetKmh} km/h` : "no speeds";
  element("all-day").setAttribute("aria-pressed", period === WHOLE_DAY);
  [...element("hours").children].forEach((bar, hour) => bar.classList.toggle("chosen", hour === period));
}

function showTip(data, { object: cell, x, y }) {
  const tip = element("tip");
  tip.hidden = !cell;
  if (!cell) return;
  const name = data.names[cell.road] || `Unnamed road (${data.classes[cell.road].replace("_", " ")})`;
  tip.textContent = `${name}\n${cell.kmh} km/h in ${cell.passes.toLocaleString("en")} passes`;
  tip.style.left = `${Math.max(0, Math.min(x + 12, element("map").clientWidth - tip.offsetWidth))}px`;
  tip.style.top = `${y + 12}px`;
}

// The two directions of a road share one line, so each is drawn a little to its right.
function shifted(path, metres) {
  const squeeze = Math.cos((path[0][1] * Math.PI) / 180);
  return path.map(([lon, lat], i) => {
    const before = path[Math.max(i - 1, 0)], after = path[Math.min(i + 1, path.length - 1)];
    const east = (after[0] - before[0]) * squeeze, north = after[1] - before[1];
    const scale = metres / 111_200 / (Math.hypot(east, north) || 1);
    return [lon + (north * scale) / squeeze, lat - east * scale];
  });
}

const [data] = await Promise.all([unpack("data").json(), loadLibrary()]);
drawHistogram(data);
drawControls(data.periods);
const paths = decodePaths(data);
const lanes = paths.slice(0, data.names.length).map((path) => shifted(path, 3));
const map = new deck.Deck({
  parent: element("map"), initialViewState: openingView(lanes), controller: { dragRotate: false }, pickingRadius: 5,
  onHover: (info) => showTip(data, info), onClick: (info) => showTip(data, info),
  onAfterRender: () => { document.body.dataset.drawn = element("period").textContent; },
});

function show(period) {
  describePeriod(period, data.periods[period]);
  const line = { capRounded: true, jointRounded: true, parameters: { depthCompare: "always" } };
  map.setProps({
    layers: [
      new deck.PathLayer({ id: "streets", data: paths, getPath: (path) => path, getColor: [40, 49, 64], getWidth: 4, widthMinPixels: 0.7, ...line }),
      new deck.PathLayer({
        id: "speeds", data: decodeCells(data.periods[period]), pickable: true, widthMinPixels: 1.6, widthMaxPixels: 9, ...line,
        getPath: ({ road }) => lanes[road], getColor: ({ kmh }) => colourOf(kmh), getWidth: ({ road }) => (MAJOR.test(data.classes[road]) ? 6 : 5),
      }),
    ],
  });
}

for (const event of ["input", "click"]) element("hour").addEventListener(event, ({ target }) => show(Number(target.value)));
element("all-day").addEventListener("click", () => show(WHOLE_DAY));
show(WHOLE_DAY);

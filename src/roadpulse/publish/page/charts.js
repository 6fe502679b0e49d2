// Small charts, 300 units wide.
function drawer(id) {
  element(id).replaceChildren();
  return function add(tag, attributes, text = "", parent = element(id)) {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.textContent = text;
    return parent.appendChild(node);
  };
}

function drawHistogram() {
  const add = drawer("histogram"), { histogram, thresholdS } = data;
  const span = Math.min(Math.max(900, 300 * Math.ceil(thresholdS / 200)), 3600);
  const x = (seconds) => 6 + (288 * Math.min(seconds, span)) / span;
  const counts = histogram.standstills.slice(0, span / 30), tallest = Math.log1p(Math.max(1, ...counts));
  counts.forEach((standstills, i) => {
    const from = histogram.bucket_s[i], height = (108 * Math.log1p(standstills)) / tallest;
    const bar = add("rect", { x: x(from), y: 116 - height, width: 0.85 * (x(30) - x(0)), height, class: from < thresholdS ? "traffic" : "stop" });
    add("title", {}, `${from}–${from + 30} s: ${counted(standstills, "standstill")}`, bar);
  });
  for (let third = 0; third < 3; third++) add("text", { x: x((third * span) / 3), y: 129 }, third ? `${(third * span) / 180} min` : "0");
  add("line", { x1: x(thresholdS), x2: x(thresholdS), y1: 0, y2: 116 });
  add("text", { x: Math.min(x(thresholdS) + 5, 215), y: 9, class: "note" }, `threshold ${thresholdS} s`);
}

// `hours` holds each hour's { value, passes, colour }; `level` draws a line to hold them against.
function drawProfile(hours, unit, level) {
  const add = drawer("profile"), values = [...hours.map(({ value }) => value), level?.value].filter(Number.isFinite);
  const low = Math.min(0, ...values), high = Math.max(low + 1e-9, ...values), most = Math.max(1, ...hours.map(({ passes }) => passes));
  const x = (hour) => 26 + 11.3 * hour, y = (value) => 84 - (70 * (value - low)) / (high - low);
  hours.forEach(({ value, passes, colour }, hour) => {
    if (!Number.isFinite(value)) return;
    const group = add("g", { class: hourName(hour) === state.period ? "hour chosen" : "hour" });
    add("rect", { x: x(hour), y: Math.min(y(value), y(0)), width: 9, height: Math.max(Math.abs(y(value) - y(0)), 1), rx: 2, fill: `rgb(${colour})` }, "", group);
    add("rect", { x: x(hour), y: 88, width: 9, height: 1 + (15 * passes) / most, rx: 1, class: "stop" }, "", group);
    add("title", {}, `${periodText(hourName(hour))}: ${figure(value)} ${unit} in ${counted(passes, "pass", "passes")}`, group);
    group.addEventListener("click", () => change({ period: hourName(hour) }));
  });
  for (const value of [low, high]) add("text", { x: 12, y: y(value) + 3 }, figure(value));
  for (let hour = 0; hour < 24; hour += 6) add("text", { x: x(hour) + 4, y: 117 }, `${hour}h`);
  if (Number.isFinite(level?.value)) {
    add("line", { x1: x(0), x2: x(24), y1: y(level.value), y2: y(level.value) });
    add("text", { x: x(0), y: y(level.value) - 4, class: "note" }, level.label);
  }
}

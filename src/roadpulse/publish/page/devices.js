// A device's readings, where the page is served by `roadpulse serve`. The key stays in its field.
const SPANS = { 1: "5min", 7: "1h", 30: "6h", 365: "1d" };
let knownSeries = [];

async function askServer(question, values) {
  const answer = await fetch(`v1/series/${question}?${new URLSearchParams(values)}`, { headers: { "X-API-Key": element("device-key").value.trim() } });
  const content = await answer.json();
  if (!answer.ok) throw new Error(content.detail);
  return content.rows;
}

function drawReadings(rows) {
  const add = drawer("readings"), times = rows.map(({ start }) => Date.parse(start));
  const low = Math.min(...rows.map(({ min }) => min)), high = Math.max(low + 1e-9, ...rows.map(({ max }) => max));
  const x = (i) => (rows.length > 1 ? 34 + (262 * (times[i] - times[0])) / (times.at(-1) - times[0]) : 165);
  const y = (value) => 128 - (120 * (value - low)) / (high - low);
  const stepMs = Math.min(...times.slice(1).map((time, i) => time - times[i]));
  rows.forEach((row, i) => add("rect", { x: x(i) - 0.7, y: y(row.max) - 1, width: 1.4, height: y(row.min) - y(row.max) + 2, class: "stop" }));
  add("path", { class: "mean", d: rows.map((row, i) => `${i && times[i] - times[i - 1] < 1.5 * stepMs ? "L" : "M"}${x(i)},${y(row.mean)}h0`).join("") });
  for (const value of [low, high]) add("text", { x: 15, y: y(value) + 3 }, figure(value));
  const when = (time) => new Date(time).toLocaleString("en-GB", { timeZone: data.zone, dateStyle: "medium", timeStyle: "short" });
  add("text", { x: 84, y: 146 }, when(times[0]));
  add("text", { x: 248, y: 146 }, when(times.at(-1)));
}

async function showSeries() {
  const { device_id: device, channel, time, value, unit } = knownSeries[element("series").value], days = element("span").value;
  const end = Date.parse(time) + 1000, moment = (ms) => new Date(ms).toISOString();
  const rows = await askServer("buckets", { device, channel, every: SPANS[days], start: moment(end - days * 86_400_000), end: moment(end) });
  drawReadings(rows);
  element("device-note").textContent = `Last: ${value} ${unit ?? ""}. Mean, least and most of ${counted(rows.reduce((sum, row) => sum + row.count, 0), "reading")}.`;
}

async function listSeries() {
  knownSeries = await askServer("latest", {});
  element("series").replaceChildren(...knownSeries.map(({ device_id, channel }, value) => make("option", { value }, `${device_id} · ${channel}`)));
  element("device-chart").hidden = !knownSeries.length;
  if (!knownSeries.length) throw new Error("The store has no readings.");
  await showSeries();
}

const telling = (act) => () => act().catch(({ message }) => { element("device-note").textContent = message; });
element("device-key").addEventListener("change", telling(listSeries));
for (const id of ["series", "span"]) element(id).addEventListener("change", telling(showSeries));
const serverTiming = performance.getEntriesByType("navigation")[0]?.serverTiming ?? [];
document.querySelector("[data-tab=devices]").hidden = !serverTiming.some(({ name }) => name === "roadpulse");

// The buttons, the slider and the legend; and the start.
const PLAY_MS = 700;
let playing = null;

function offer(id, key, labels) {
  const buttons = Object.entries(labels).map(([value, label]) => make("button", { type: "button", value, onclick: () => change({ [key]: value }) }, label));
  element(id).replaceChildren(...buttons);
  element(id).hidden = buttons.length < 2;
  watch(key, () => buttons.forEach((button) => button.setAttribute("aria-pressed", button.value === state[key])));
}
offer("views", "view", VIEWS);
offer("days", "days", Object.fromEntries(data.kinds.map((kind) => [kind, { all: "All days", weekday: "Weekday", weekend: "Weekend" }[kind]])));
offer("units", "units", { kmh: "km/h", mph: "mph" });

element("basemap").addEventListener("click", () => change({ basemap: state.basemap === "on" ? "off" : "on" }));
watch("basemap", () => element("basemap").setAttribute("aria-pressed", state.basemap === "on"));

for (const tab of document.querySelectorAll("[role=tab]")) {
  tab.addEventListener("click", () => change({ tab: tab.dataset.tab }));
  watch("tab", () => {
    tab.setAttribute("aria-selected", tab.dataset.tab === state.tab);
    element(`tab-${tab.dataset.tab}`).hidden = tab.dataset.tab !== state.tab;
  });
}

const volumes = () => Array.from({ length: 24 }, (_, hour) => rowOf("passes", cellOf(state.days, hourName(hour))).reduce((sum, n) => sum + n, 0));

watch("days", () => {
  const passes = volumes(), named = data.cells.filter(([days, period]) => days === state.days && hourOf(period) === null);
  element("hours").replaceChildren(...passes.map((own) => make("div", { style: `height: ${(100 * own) / Math.max(1, ...passes)}%` })));
  const hours = passes.map((_, hour) => hourName(hour));
  element("period").replaceChildren(...[...named.map(([, period]) => period), ...hours].map((value) => make("option", { value }, periodText(value))));
});

watch("days period units", () => {
  const cell = cellOf(state.days, state.period), hour = hourOf(state.period);
  const roads = rowOf("kmh", cell).reduce((sum, kmh) => sum + (kmh !== NONE), 0);
  element("period").value = state.period;
  element("period-facts").textContent = roads ? `${counted(roads, "road")}, ${speedText(data.cells[cell][2])}` : "no speeds";
  element("hour").classList.toggle("idle", hour === null);
  if (hour !== null) element("hour").value = hour;
  [...element("hours").children].forEach((bar, own) => bar.classList.toggle("chosen", own === hour));
});

watch("view days period units", () => {
  const isDensity = state.view === "density", { bands, colours, title, unit } = scaleOf(isDensity ? "congestion" : state.view);
  const label = (i) => (isDensity ? { 0: "little", [bands.length - 1]: "much" }[i] ?? "" : i ? figure(bands[i]) : "");
  element("legend-title").textContent = isDensity ? "Distance driven" : [title, unit].filter(Boolean).join(", ");
  element("legend").className = isDensity ? "" : "edges";
  element("legend").replaceChildren(...colours.map((colour, i) => make("span", { style: `border-color: rgb(${colour})` }, make("i", {}, label(i)))));
});

function play(isOn) {
  clearInterval(playing);
  element("play").setAttribute("aria-pressed", isOn);
  const driven = volumes().flatMap((passes, hour) => (passes ? [hour] : []));
  const step = () => change({ period: hourName(driven.find((hour) => hour > (hourOf(state.period) ?? -1)) ?? driven[0] ?? 0) });
  playing = isOn ? setInterval(step, PLAY_MS) : null;
  if (isOn) step();
}

function choose(period) {
  if (playing) play(false);
  change({ period });
}
element("play").addEventListener("click", () => play(!playing));
element("period").addEventListener("change", ({ target }) => choose(target.value));
for (const event of ["input", "click"]) element("hour").addEventListener(event, ({ target }) => choose(hourName(target.value)));

function start() {
  change(readAddress());
  map.setProps({ viewState: viewInAddress() });
}
addEventListener("hashchange", start);
drawHistogram();
start();

// What is shown. It lives in the address too, so that a view can be sent to a colleague.
const VIEWS = { speed: "Speed", congestion: "Congestion", volume: "Volume", density: "Density" };
data.channels.forEach(({ name }, number) => { VIEWS[`channel${number}`] = name; });
const TABS = [...document.querySelectorAll("[role=tab]")].map((tab) => tab.dataset.tab);
const USUAL = { view: "speed", days: "all", period: "day", units: data.units, basemap: "off", tab: TABS[0], road: "", at: "" };
const ALLOWED = {
  view: (value) => Object.hasOwn(VIEWS, value),
  days: (value) => data.kinds.includes(value),
  period: (value) => data.cells.some(([, name]) => name === value),
  units: (value) => Object.hasOwn(UNITS, value),
  basemap: (value) => value === "on",
  tab: (value) => TABS.includes(value),
  road: (value) => /^\d+$/.test(value) && Number(value) < ROADS,
  at: (value) => /^-?\d{1,3}(\.\d+)?,-?[1-8]?\d(\.\d+)?,(1?\d|2[0-2])(\.\d+)?$/.test(value),
};
const state = {}, watchers = [];
let saving;

function readAddress() {
  const given = [...new URLSearchParams(location.hash.slice(1))].filter(([key, value]) => Object.hasOwn(ALLOWED, key) && ALLOWED[key](value));
  return { ...USUAL, ...Object.fromEntries(given) };
}

function change(values) {
  const before = { ...state };
  Object.assign(state, values);
  if (cellOf(state.days, state.period) < 0) state.period = USUAL.period;
  for (const [keys, redraw] of watchers) if (keys.some((key) => state[key] !== before[key])) redraw();
  // Browsers ration changes of the address.
  clearTimeout(saving);
  saving = setTimeout(() => {
    const unusual = Object.entries(state).filter(([key, value]) => value !== USUAL[key]);
    history.replaceState(null, "", `#${new URLSearchParams(unusual).toString().replaceAll("%2C", ",")}`);
  }, 150);
}

const watch = (keys, redraw) => watchers.push([keys.split(" "), redraw]);

function periodText(period) {
  const hour = hourOf(period), clock = (n) => `${String(n).padStart(2, "0")}:00`;
  if (hour !== null) return `${clock(hour)}–${clock(hour + 1)}`;
  return period === "day" ? "All day" : period[0].toUpperCase() + period.slice(1).replaceAll("_", " ");
}

// What roads can be coloured by. Speed runs from warm to cool and the others from dark to light, so that readers who
// confuse red and green can follow them.
const WARM_TO_COOL = [[226, 52, 74], [244, 115, 62], [252, 183, 92], [250, 238, 170], [160, 220, 232], [84, 168, 240], [104, 116, 255]];
const GLOW = [[52, 84, 128], [110, 82, 170], [176, 74, 156], [232, 96, 104], [252, 160, 72], [250, 236, 130]];
const SEA = [[58, 68, 138], [49, 110, 152], [34, 152, 148], [74, 190, 116], [164, 218, 70], [252, 236, 110]];
const UNITS = {
  kmh: { label: "km/h", perKmh: 1, bands: [0, 10, 20, 30, 45, 60, 80], far: "km", perKm: 1 },
  mph: { label: "mph", perKmh: 1 / 1.609344, bands: [0, 5, 10, 20, 30, 40, 50], far: "mi", perKm: 1 / 1.609344 },
};

const count = (n) => Math.round(n).toLocaleString("en");
const counted = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;
const figure = (value) => Number(value.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 6 });
const inUnits = (kmh) => Math.round(kmh * UNITS[state.units].perKmh);
const speedText = (kmh) => `${inUnits(kmh)} ${UNITS[state.units].label}`;
const lengthText = (metres) => `${((metres / 1000) * UNITS[state.units].perKm).toFixed(metres < 1000 ? 2 : 1)} ${UNITS[state.units].far}`;
const timeText = (s) => (s < 90 ? `${Math.round(s)} s` : s < 5400 ? `${Math.round(s / 60)} min` : `${figure(s / 3600)} h`);

// One scale serves all the hours, so that they can be compared as they play.
const volumeBands = (() => {
  const known = new Map();
  return () => {
    const isHour = hourOf(state.period) !== null, key = `${state.days} ${isHour || state.period}`;
    if (!known.has(key)) {
      const periods = isHour ? Array.from({ length: 24 }, (_, hour) => hourName(hour)) : [state.period];
      const most = Math.max(8, ...periods.map((period) => rowOf("passes", cellOf(state.days, period)).reduce((a, b) => Math.max(a, b), 0)));
      const steps = SEA.map((_, i) => Number((most ** ((i + 1) / (SEA.length + 0.8))).toPrecision(i < 2 ? 1 : 2)));
      known.set(key, steps.reduce((bands, step, i) => [...bands, i ? Math.max(Math.round(step), bands[i - 1] + 1) : 0], []));
    }
    return known.get(key);
  };
})();

// `value` turns a grid's entry into what the legend counts in, or NaN.
function scaleOf(view) {
  const units = UNITS[state.units], byte = (scale) => (entry) => (entry === NONE ? NaN : entry * scale);
  if (view === "congestion") {
    return { grid: "index", value: byte(1 / INDEX_STEPS), bands: [0, 1.25, 1.5, 2, 3, 4], colours: GLOW, title: "Travel time over free-flow time", unit: "×" };
  }
  if (view === "volume") return { grid: "passes", value: (entry) => entry || NaN, bands: volumeBands(), colours: SEA, title: "Passes", unit: "" };
  if (view.startsWith("channel")) {
    const number = view.slice(7), { name, unit, low, high } = data.channels[number];
    const bands = SEA.map((_, i) => low + (i * (high - low)) / SEA.length);
    return { grid: `mean${number}`, value: (entry) => entry, bands, colours: SEA, title: `Mean ${name}`, unit };
  }
  return { grid: "kmh", value: byte(units.perKmh), bands: units.bands, colours: WARM_TO_COOL, title: "Speed", unit: units.label };
}

function colourOf({ bands, colours }, value) {
  let band = bands.length - 1;
  while (band && value < bands[band]) band--;
  return colours[band];
}

// The card of the road that was clicked.
function roadFacts(road) {
  const cell = cellOf(state.days, state.period), at = cell * ROADS + road;
  if (data.kmh[at] === NONE) return "No speed at this time";
  const speed = `${speedText(data.kmh[at])} in ${counted(data.passes[at], "pass", "passes")}`, number = state.view.slice(7);
  if (state.view === "congestion" && data.index[at] !== NONE) return `${speed}, ${figure(data.index[at] / INDEX_STEPS)} × free-flow time`;
  if (!state.view.startsWith("channel") || Number.isNaN(data[`mean${number}`][at])) return speed;
  const [mean, min, max] = ["mean", "min", "max"].map((part) => figure(data[part + number][at]));
  return `${mean} ${data.channels[number].unit} (${min} to ${max}) in ${counted(data[`count${number}`][at], "reading")}`;
}

function drawRoad() {
  element("road").hidden = !state.road;
  if (!state.road) return;
  const road = Number(state.road), daily = (name) => data[name][data.kinds.indexOf(state.days) * ROADS + road];
  const known = (name, text) => (daily(name) === NONE ? "–" : text(daily(name)));
  const range = (low, high) => known(low, (kmh) => `${inUnits(kmh)}–${speedText(daily(high))}`);
  const passes = rowOf("passes", cellOf(state.days, "day"))[road];
  element("road-name").textContent = nameOf(road);
  element("road-now").textContent = `${periodText(state.period)}: ${roadFacts(road)}`;
  const facts = {
    "Sample": passes ? `${counted(passes, "pass", "passes")}, ${counted(daily("vehicles"), "vehicle")}` : "–",
    "Mean speed, 95% interval": range("low_kmh", "high_kmh"),
    "15th to 85th percentile": range("p15_kmh", "p85_kmh"),
    "Free flow": known("free_flow_kmh", speedText),
    "Planning time index": known("planning_time_index", (steps) => `${steps === NONE - 1 ? "over " : ""}${figure(steps / INDEX_STEPS)}`),
    "Observed densely": known("dense_share", (percent) => `${percent}%`),
  };
  element("road-facts").replaceChildren(...Object.entries(facts).map(([name, text]) => make("tr", {}, make("th", { scope: "row" }, name), make("td", {}, text))));

  const isChannel = state.view.startsWith("channel"), scale = scaleOf(isChannel ? state.view : "speed");
  const hours = Array.from({ length: 24 }, (_, hour) => {
    const at = cellOf(state.days, hourName(hour)) * ROADS + road, value = scale.value(data[scale.grid][at]);
    return { value: isChannel ? value : Math.round(value), passes: data.passes[at], colour: colourOf(scale, value) };
  });
  const hasHours = hours.some(({ value }) => Number.isFinite(value));
  element("profile").style.display = hasHours ? "" : "none";
  element("profile-about").textContent = hasHours ? `${scale.title} by hour${scale.unit && `, ${scale.unit}`}, with the passes below` : "No single hour has enough vehicles.";
  drawProfile(hours, scale.unit, isChannel ? null : { value: Math.round(scale.value(daily("free_flow_kmh"))), label: "free flow" });
}
watch("road view days period units", drawRoad);
watch("road", () => { if (state.road) element("road").scrollIntoView({ block: "nearest" }); });
element("road-close").addEventListener("click", () => change({ road: "" }));

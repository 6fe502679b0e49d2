// The lists beside the map, and the search. Each entry flies to its spot.
const placeName = ({ name, kind }) => `${kind === "terminal" ? "Terminal" : "Stand"}${name ? ` at ${name}` : ""}`;
const placeFacts = ({ stops, vehicles, dwell_s }) => `${counted(stops, "stop")} by ${counted(vehicles, "vehicle")}, usually ${timeText(dwell_s)}`;

function fill(id, entries, nothing) {
  const items = entries.map(({ title, facts, figure: aside, go }) => make("li", {}, make(
    "button", { type: "button", onclick: go }, make("b", {}, title), aside ? make("em", {}, aside) : null, make("small", {}, facts),
  )));
  element(id).replaceChildren(...(items.length || !nothing ? items : [make("li", { className: "nothing" }, nothing)]));
}

function showRoads(roads) {
  change({ road: "" });
  flyTo(roads.flatMap(pathOf), roads);
}

function listBottlenecks() {
  fill("bottlenecks", data.bottlenecks[state.days].map((stretch) => ({
    title: stretch.street, figure: timeText(stretch.delay_s), go: () => showRoads(stretch.roads),
    facts: [
      stretch.name.slice(stretch.street.length + 1),
      [stretch.starts && `${stretch.starts}–${stretch.ends}`, lengthText(stretch.length_m), speedText(stretch.speed_kmh), `${timeText(stretch.delay_per_pass_s)} a pass`].filter(Boolean).join(" · "),
    ].join("\n"),
  })), "No road has enough passes to show a delay.");
}
watch("days units", listBottlenecks);

fill("places", data.places.map((place) => ({ title: placeName(place), facts: placeFacts(place), go: () => flyTo([[place.lon, place.lat]]) })), "No spot has many vehicles stopping.");
fill("trouble", data.trouble.map(({ lon, lat, breaks, vehicles, reason }) => ({
  title: reason === "off_road" ? "Tours leave the mapped roads" : "No way through on the map", go: () => flyTo([[lon, lat]]),
  facts: `${counted(breaks, "break")} by ${counted(vehicles, "vehicle")} at ${lat.toFixed(4)}, ${lon.toFixed(4)}`,
})), "Matching does not keep failing anywhere.");

const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const streets = [...Map.groupBy(data.names.keys(), (road) => data.names[road])].filter(([name]) => name).map(([name, roads]) => ({ name, roads, key: folded(name) }));

function search() {
  const wanted = folded(element("search").value.trim());
  const found = wanted ? streets.filter(({ key }) => key.includes(wanted)) : [];
  found.sort((a, b) => b.key.startsWith(wanted) - a.key.startsWith(wanted) || b.roads.length - a.roads.length);
  fill("found", found.slice(0, 8).map(({ name, roads }) => ({
    title: name, facts: counted(roads.length, "segment"),
    go: () => { element("search").value = name; fill("found", []); showRoads(roads); },
  })), wanted && "No street of that name has a speed.");
}
element("search").addEventListener("input", search);
element("search").addEventListener("keydown", ({ key }) => {
  if (key === "Enter") element("found").querySelector("button")?.click();
  if (key === "Escape") fill("found", []);
});

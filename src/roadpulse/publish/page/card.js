// The card of the chosen road, street or bottleneck. Every figure stands under a heading that names its time.
import { CHOICE_KEYS, currentChoice } from "./choice.js";
import { chooseNothing, chooseRoad, chooseStreet } from "./choose.js";
import { bottleneckExtent, bottleneckPeak, describeCongestion, describeReadings, indexText } from "./describe.js";
import { element, make } from "./dom.js";
import { capitalised, countText, distanceText, durationText, speedInUnits, speedText } from "./format.js";
import { groupPercent, groupSpeed, roadPasses, roadSpeed, wholeDayFigures } from "./measures.js";
import { oppositeOf } from "./nearest.js";
import { groupProfile, roadProfile } from "./profile.js";
import { directionOf, nameOf, streetOf } from "./roads.js";
import { colourOf, shownChannel, speedScale } from "./scales.js";
import { watch, WHOLE_DAY } from "./state.js";
import { cellOf, timeLabel } from "./times.js";
import { arrays, values } from "./unpack.js";

const MOST_OTHER_NAMES = 5;

/** @type {Element | null} what had the focus before the card took it */
let opener = null;

export function setUpCard() {
  // The heading has the buttons, which would lose the focus if they were made again at every change of hour.
  watch(["units", ...CHOICE_KEYS], drawHeading);
  watch(["view", "period", "units", ...CHOICE_KEYS], drawFigures);
  element("card-close").addEventListener("click", closeCard);
  element("card").addEventListener("keydown", ({ key }) => {
    if (key === "Escape") closeCard();
  });
}

/** Take the keyboard to the card. Closing the card takes it back. */
export function focusCard() {
  if (!element("card").contains(document.activeElement)) opener = document.activeElement;
  element("card").focus({ preventScroll: true });
}

function closeCard() {
  chooseNothing();
  if (opener instanceof HTMLElement) opener.focus();
  opener = null;
}

function drawHeading() {
  const choice = currentChoice();
  element("card").hidden = !choice;
  if (!choice) return;
  const [name, about] = headingOf(choice);
  element("card-name").textContent = name;
  element("card-about").textContent = about;

  const isOneDirection = choice.kind === "road" || choice.kind === "bottleneck";
  const road = isOneDirection ? choice.roads[Math.floor(choice.roads.length / 2)] : null;
  // No single road is the opposite of a whole stretch. Its street's card has both directions.
  const opposite = choice.kind === "road" ? oppositeOf(choice.road) : null;
  const street = road === null ? undefined : streetOf(road);
  element("card-opposite").hidden = opposite === null;
  element("card-opposite").onclick = opposite === null ? null : () => chooseRoad(opposite);
  element("card-street").hidden = !street;
  element("card-street").onclick = () => {
    if (street) chooseStreet(street);
    focusCard();
  };
}

/** @param {import("./choice.js").Choice} choice */
function headingOf(choice) {
  if (choice.kind === "road") {
    const { road } = choice;
    return [nameOf(road), `${capitalised(directionOf(road))} · ${distanceText(arrays.lengths_m[road])}`];
  }
  if (choice.kind === "street") {
    const { name, other_names: otherNames } = choice.street;
    const listed = otherNames.slice(0, MOST_OTHER_NAMES).join(", ") + (otherNames.length > MOST_OTHER_NAMES ? "…" : "");
    return [name, listed ? `The whole street. Also ${listed}` : "The whole street"];
  }
  if (choice.kind === "bottleneck") {
    const { bottleneck } = choice;
    const extent = `${bottleneckExtent(bottleneck)} · ${distanceText(bottleneck.length_m)}`;
    return [bottleneck.street, `Bottleneck ${bottleneck.rank}, ${extent}`];
  }
  return ["Road not found", "The address names a road that this page does not have. The map may have changed."];
}

function drawFigures() {
  const choice = currentChoice();
  /** @type {Node[]} */
  let parts = [];
  if (choice?.kind === "road") parts = roadFigures(choice.road);
  if (choice?.kind === "street") parts = streetFigures(choice.street);
  if (choice?.kind === "bottleneck") parts = bottleneckFigures(choice.bottleneck);
  element("card-figures").replaceChildren(...parts);
}

/** @param {number} road */
function roadFigures(road) {
  const cell = cellOf();
  const speed = roadSpeed(road, cell);
  const passes = countText(roadPasses(road, cell), "pass", "passes");
  const now = section("card-now", timeLabel(cell), speedLine(speed, `${passes}, ${describeCongestion(road, cell)}`));
  if (shownChannel() >= 0) now.append(make("p", {}, capitalised(describeReadings(shownChannel(), road, cell))));

  const wholeDay = cellOf(WHOLE_DAY);
  const figures = wholeDayFigures(road);
  if (!figures) return [now];
  const wholeDayPasses = countText(roadPasses(road, wholeDay), "pass", "passes");
  /** @type {(value: number, text: string) => string} */
  const ifKnown = (value, text) => (Number.isNaN(value) ? "too few passes" : text);
  /** @type {(low: number, high: number) => string} */
  const range = (low, high) => ifKnown(low, `${speedInUnits(low)}–${speedText(high)}`);
  const { kmh, whyNone } = roadSpeed(road, wholeDay);
  const facts = table([
    ["Mean speed", whyNone ?? speedText(kmh)],
    ["Its 95% interval", range(figures.lowKmh, figures.highKmh)],
    ["Middle 70% of passes", range(figures.p15Kmh, figures.p85Kmh)],
    ["Free flow", ifKnown(figures.freeFlowKmh, speedText(figures.freeFlowKmh))],
    ["1 in 20 takes over", ifKnown(figures.planningIndex, `${indexText(figures.planningIndex)} free-flow time`)],
    ["Sample", `${wholeDayPasses}, ${countText(figures.vehicles, "vehicle")}`],
    ["Passes timed closely", `${figures.densePercent}%`],
  ]);
  return [now, roadProfile(road, figures.freeFlowKmh), section("card-whole-day", timeLabel(wholeDay), facts)];
}

/** @param {Street} street */
function streetFigures({ directions }) {
  const cell = cellOf();
  if (!directions.length) {
    return [section("card-now", timeLabel(cell), make("p", {}, "This street has no speed at any time."))];
  }
  const named = directions.map(({ direction, group }) => ({
    name: capitalised(values.direction_names[direction]),
    group,
  }));
  const lines = named.map(({ name, group }) => groupLine(group, cell, name));
  const profiles = named.map(({ name, group }) => groupProfile(group, `${name} speed`));
  return [section("card-now", timeLabel(cell), ...lines), ...profiles];
}

/** @param {Bottleneck} bottleneck */
function bottleneckFigures(bottleneck) {
  const cell = cellOf();
  const peak = bottleneckPeak(bottleneck);
  const parts = [];
  if (peak) {
    const line = speedLine({ kmh: peak.kmh, whyNone: null }, "");
    parts.push(section("card-peak", `${peak.label}, its worst hours`, line));
  }
  if (cell !== cellOf(WHOLE_DAY)) {
    parts.push(section("card-now", `${timeLabel(cell)}, on the map`, groupLine(bottleneck.group, cell)));
  }
  const facts = table([
    ["Mean speed", speedText(bottleneck.speed_kmh)],
    ["Time that the fleet lost", durationText(bottleneck.delay_s)],
    ["Lost from end to end", durationText(bottleneck.delay_per_pass_s)],
    ["Its busiest segment", countText(bottleneck.passes, "pass", "passes")],
  ]);
  return [
    ...parts,
    groupProfile(bottleneck.group, "Speed"),
    section("card-whole-day", timeLabel(cellOf(WHOLE_DAY)), facts),
  ];
}

/**
 * @param {number} group
 * @param {number} cell
 */
function groupLine(group, cell, label = "") {
  const percent = groupPercent(group, cell);
  return speedLine(groupSpeed(group, cell), percent < 100 ? `on ${percent || "under 1"}% of it` : "", label);
}

/**
 * A speed in large type with a note beside it, or the reason why there is none.
 * @param {import("./measures.js").Speed} speed
 * @param {string} note
 */
function speedLine({ kmh, whyNone }, note, label = "") {
  const line = make("p", { className: "speed" });
  if (label) line.append(make("span", { className: "direction" }, label), " ");
  if (whyNone) {
    line.append(make("span", { className: "no-speed" }, capitalised(whyNone)));
  } else {
    const figure = make("strong", {}, speedText(kmh));
    figure.style.setProperty("--colour", `rgb(${colourOf(speedScale(), speedInUnits(kmh))})`);
    line.append(figure, " ", make("small", {}, note));
  }
  return line;
}

/**
 * @param {string} id
 * @param {string} time
 * @param {Node[]} contents
 */
function section(id, time, ...contents) {
  return make("section", { id }, make("h3", {}, time), ...contents);
}

/** @param {[name: string, text: string][]} rows */
function table(rows) {
  const lines = rows.map(([name, text]) => make("tr", {}, make("th", { scope: "row" }, name), make("td", {}, text)));
  return make("table", {}, ...lines);
}

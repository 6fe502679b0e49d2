// The buttons and the slider on the map, and what they say about the chosen time.
import { element, elementOf, make } from "./dom.js";
import { countText, speedText } from "./format.js";
import { choosePeriod, togglePlaying } from "./player.js";
import { change, state, VIEWS, watch } from "./state.js";
import { cellOf, hourCells, hourOfPeriod, periodOfHour, timeLabel } from "./times.js";
import { values } from "./unpack.js";

/** @type {Record<string, string>} */
const DAY_LABELS = { all: "All days", weekday: "Weekday", weekend: "Weekend" };

const slider = elementOf(HTMLInputElement, "hour");
const periodMenu = elementOf(HTMLSelectElement, "period");

export function setUpControls() {
  offerChoices("views", "view", [...VIEWS]);
  offerChoices("days", "days", values.day_kinds.map((kind) => [kind, DAY_LABELS[kind]]));
  offerChoices("units", "units", [["kmh", "km/h"], ["mph", "mph"]]);

  element("basemap").addEventListener("click", () => change({ basemap: state.basemap === "on" ? "off" : "on" }));
  watch(["basemap"], () => {
    element("basemap").ariaPressed = String(state.basemap === "on");
  });

  element("play").addEventListener("click", togglePlaying);
  periodMenu.addEventListener("change", () => choosePeriod(periodMenu.value));
  // A click on the thumb moves nothing, but must still turn from a longer period to the thumb's hour.
  for (const event of ["input", "click"]) {
    slider.addEventListener(event, () => choosePeriod(periodOfHour(slider.valueAsNumber)));
  }
  watch(["days"], drawPeriods);
  watch(["days", "period", "units"], drawChosenTime);
  watch(["days", "period"], drawNotice);
}

/**
 * A row of buttons, of which one is pressed.
 * @param {string} id
 * @param {"view" | "days" | "units"} key
 * @param {[value: string, label: string][]} choices
 */
function offerChoices(id, key, choices) {
  const buttons = choices.map(([value, label]) =>
    make("button", { type: "button", value, onclick: () => change({ [key]: value }) }, label),
  );
  element(id).replaceChildren(...buttons);
  element(id).hidden = buttons.length < 2;
  watch([key], () => {
    for (const button of buttons) button.ariaPressed = String(button.value === state[key]);
  });
}

/** The menu of periods, and the bars over the slider. */
function drawPeriods() {
  const hours = hourCells().map((cell) => values.cells[cell]);
  const longer = values.cells.filter(({ days, period }) => days === state.days && hourOfPeriod(period) === null);
  const options = [...longer, ...hours].map(({ period, label }) => make("option", { value: period }, label));
  periodMenu.replaceChildren(...options);

  const longestM = Math.max(1, ...hours.map((hour) => hour.distance_m));
  const bars = hours.map((hour) => {
    const bar = make("div");
    bar.style.height = `${(100 * hour.distance_m) / longestM}%`;
    return bar;
  });
  element("hours").replaceChildren(...bars);
}

function drawChosenTime() {
  const { segments, speed_kmh: kmh, times, label } = values.cells[cellOf()];
  const hour = hourOfPeriod(state.period);
  periodMenu.value = state.period;
  element("period-times").textContent = times;
  element("period-times").title = times;
  element("period-facts").textContent =
    kmh === null ? "no speeds" : `${countText(segments, "segment")}, mean ${speedText(kmh)}`;
  slider.classList.toggle("idle", hour === null);
  slider.ariaValueText = label;
  if (hour !== null) slider.valueAsNumber = hour;
  [...element("hours").children].forEach((bar, barHour) => bar.classList.toggle("chosen", barHour === hour));
}

/** An empty map says why it is empty. */
function drawNotice() {
  const cell = cellOf();
  const { segments } = values.cells[cell];
  const reason = values.withheld.withheld_cells
    ? "no vehicle drove, or the speeds are withheld. A report made with --min-vehicles 1 shows them all."
    : "no vehicle drove at this time.";
  element("notice").textContent = values.why_empty ?? `${timeLabel(cell)}: ${reason}`;
  element("notice").hidden = segments > 0;
}

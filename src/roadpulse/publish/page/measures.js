// Look figures up in the arrays. A figure that is not known is NaN. The codes are those of page_encoding.py.
import { state } from "./state.js";
import { arrays, values } from "./unpack.js";

const NOT_SHOWN = 0;
const UNKNOWN = 0xffff;
/** An index that does not fit into the arrays is stored as this. */
export const LARGEST_INDEX = (UNKNOWN - 1) / 10;

/** The page cannot tell a withheld speed from a road that nobody drove. */
const WHY_NOT_SHOWN = values.min_vehicles > 1 ? "withheld or not driven" : "no vehicle drove it";

const PUBLISHED_ROADS = values.published_roads;
const GROUP_COUNT = arrays.group_speeds.length / values.cells.length;
export const SQUARE_COUNT = arrays.square_corners.length / 2;

/**
 * A speed, or the reason why there is none.
 * @typedef {{ kmh: number, whyNone: string | null }} Speed
 */

/**
 * @param {number} road
 * @param {number} cell
 */
export function roadSpeed(road, cell) {
  return decodeSpeed(road < PUBLISHED_ROADS ? arrays.speeds[cell * PUBLISHED_ROADS + road] : NOT_SHOWN);
}

/**
 * The speed alone, which is quicker for colouring every road.
 * @param {number} road
 * @param {number} cell
 */
export function roadKmh(road, cell) {
  return road < PUBLISHED_ROADS ? arrays.speed_of_code[arrays.speeds[cell * PUBLISHED_ROADS + road]] : NaN;
}

/**
 * @param {number} road
 * @param {number} cell
 */
export function roadPasses(road, cell) {
  return road < PUBLISHED_ROADS ? arrays.passes[cell * PUBLISHED_ROADS + road] : 0;
}

/**
 * The most passes that any road has in those cells.
 * @param {number[]} cells
 */
export function mostPasses(cells) {
  let most = 0;
  for (const cell of cells) {
    for (let road = 0; road < PUBLISHED_ROADS; road++) most = Math.max(most, roadPasses(road, cell));
  }
  return most;
}

/**
 * Travel time over free-flow time.
 * @param {number} road
 * @param {number} cell
 */
export function roadIndex(road, cell) {
  return road < PUBLISHED_ROADS ? known(arrays.index_tenths[cell * PUBLISHED_ROADS + road]) / 10 : NaN;
}

/**
 * @param {number} channel its place in `values.channels`
 * @param {"count" | "mean" | "min" | "max"} column
 * @param {number} cell
 * @returns {(road: number) => number}
 */
export function readingsOf(channel, column, cell) {
  const readings = arrays[`channel_${channel}_${column}`];
  return (road) => (road < PUBLISHED_ROADS ? readings[cell * PUBLISHED_ROADS + road] : NaN);
}

/**
 * The figures that exist only for all hours together, on the chosen days. They are null if the road has no speed.
 * @param {number} road
 */
export function wholeDayFigures(road) {
  const at = values.day_kinds.indexOf(state.days) * PUBLISHED_ROADS + road;
  if (road >= PUBLISHED_ROADS || !arrays.vehicles[at]) return null;
  return {
    vehicles: arrays.vehicles[at],
    lowKmh: arrays.speed_of_code[arrays.low_kmh[at]],
    highKmh: arrays.speed_of_code[arrays.high_kmh[at]],
    p15Kmh: arrays.speed_of_code[arrays.p15_kmh[at]],
    p85Kmh: arrays.speed_of_code[arrays.p85_kmh[at]],
    freeFlowKmh: arrays.speed_of_code[arrays.free_flow_kmh[at]],
    planningIndex: known(arrays.planning_tenths[at]) / 10,
    densePercent: known(arrays.dense_percents[at]),
  };
}

/**
 * @param {number} group
 * @param {number} cell
 */
export function groupSpeed(group, cell) {
  return decodeSpeed(arrays.group_speeds[cell * GROUP_COUNT + group]);
}

/**
 * How much of a group's length its speed comes from.
 * @param {number} group
 * @param {number} cell
 */
export function groupPercent(group, cell) {
  return arrays.group_percents[cell * GROUP_COUNT + group];
}

/**
 * Kilometres driven per square kilometre.
 * @param {number} square
 * @param {number} cell
 */
export function squareDensity(square, cell) {
  return arrays.densities[cell * SQUARE_COUNT + square] || NaN;
}

/**
 * @param {number} code
 * @returns {Speed}
 */
function decodeSpeed(code) {
  const kmh = arrays.speed_of_code[code];
  if (code === NOT_SHOWN) return { kmh, whyNone: WHY_NOT_SHOWN };
  return { kmh, whyNone: Number.isNaN(kmh) ? "its passes were too short to time" : null };
}

/** @param {number} stored */
function known(stored) {
  return stored === UNKNOWN ? NaN : stored;
}

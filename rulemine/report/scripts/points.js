/** The points of the rules in the scatter plot. Positions range from 0 to 1, with the origin at the top left. */

import { data } from "./dom.js";
import { measures } from "./rules.js";

export const CANVAS_WIDTH = 1000; // in canvas pixels, independent of the displayed size
export const CANVAS_HEIGHT = 800;
const BIN_SIZE = 4; // of the points in one bin, only the one with the highest lift is drawn
const SPOT_RADIUS = 6; // a point within this distance of a drawn one is hidden by it, or nearly

function toPosition(name, value) {
  const { start, end, isLog } = data.axes[name];
  return ((isLog ? Math.log(value) : value) - start) / (end - start);
}

export function toAxisValue(name, position) {
  const { start, end, isLog } = data.axes[name];
  const scaledValue = start + position * (end - start);
  return Number((isLog ? Math.exp(scaledValue) : scaledValue).toPrecision(3));
}

export const xs = measures.get("support").map((value) => toPosition("support", value));
export const ys = measures.get("confidence").map((value) => 1 - toPosition("confidence", value));
const lifts = measures.get("lift").map((lift) => lift || 0);

/** Return the distance in canvas pixels from the point of `rule` to the position (`x`, `y`). */
export const computeDistance = (rule, x, y) =>
  Math.sqrt(((xs[rule] - x) * CANVAS_WIDTH) ** 2 + ((ys[rule] - y) * CANVAS_HEIGHT) ** 2);

export const filterBySpot = (rules, centreRule) =>
  rules.filter((rule) => computeDistance(rule, xs[centreRule], ys[centreRule]) <= SPOT_RADIUS);

const compareLayers = (a, b) => lifts[a] - lifts[b] || b - a;

/** Return the `rules` to draw, one per bin, from the bottom layer to the top. The order of `rules` has no effect. */
export function listDrawnRules(rules) {
  const bins = new Map();
  for (const rule of rules) {
    const bin =
      Math.floor((xs[rule] * CANVAS_WIDTH) / BIN_SIZE) * CANVAS_HEIGHT +
      Math.floor((ys[rule] * CANVAS_HEIGHT) / BIN_SIZE);
    if (!bins.has(bin) || compareLayers(rule, bins.get(bin)) > 0) bins.set(bin, rule);
  }
  return [...bins.values()].sort(compareLayers);
}

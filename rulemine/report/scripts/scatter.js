/** The scatter plot of all matching rules, and the selection of a point or a box in it. */

import { data, formatRuleCount, getById } from "./dom.js";
import {
  CANVAS_HEIGHT,
  CANVAS_WIDTH,
  computeDistance,
  filterBySpot,
  listDrawnRules,
  toAxisValue,
  xs,
  ys,
} from "./points.js";
import { navigate } from "./router.js";
import { formatRule } from "./rules.js";
import { normalizeMinimum, PAGE_RESET, selectRule } from "./view.js";

const HIT_RADIUS = 12; // in screen pixels
const MIN_DRAG_SIZE = 6;

const canvas = Object.assign(document.querySelector("#scatter canvas"), { width: CANVAS_WIDTH, height: CANVAS_HEIGHT });
let drawnRules = [];
let pointRadius = 0;

function traceCircle(context, rule, radius) {
  context.beginPath();
  context.arc(xs[rule] * CANVAS_WIDTH, ys[rule] * CANVAS_HEIGHT, radius, 0, 2 * Math.PI);
}

export function renderScatter(view) {
  const context = canvas.getContext("2d");
  drawnRules = listDrawnRules(view.plottedRules);
  pointRadius = view.plottedRules.length > 2000 ? 5 : 8;
  context.clearRect(0, 0, CANVAS_WIDTH, CANVAS_HEIGHT);
  for (const [colourIndex, rules] of Map.groupBy(drawnRules, (rule) => data.colourIndices[rule])) {
    context.fillStyle = data.palette[colourIndex];
    for (const rule of rules) {
      traceCircle(context, rule, pointRadius);
      context.fill();
    }
  }
  for (const rule of view.pageRules) {
    const isSelected = rule === view.selectedRule;
    Object.assign(context, { strokeStyle: isSelected ? "#b34700" : "#1c2733", lineWidth: isSelected ? 6 : 2 });
    traceCircle(context, rule, pointRadius + 6);
    context.stroke();
  }
  getById("scatter-title").textContent = `All that pass the filters: ${formatRuleCount(view.plottedRules.length)}`;
}

function getPointerPosition(event) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  const clampPosition = (position) => Math.min(Math.max(position, 0), 1);
  return { x: clampPosition((event.clientX - left) / width), y: clampPosition((event.clientY - top) / height) };
}

/** Return the rule that is visible at (`x`, `y`), else the nearest drawn one within `HIT_RADIUS`, else null. */
function findDrawnRule({ x, y }) {
  let nearestRule = null;
  let minDistance = (HIT_RADIUS * CANVAS_WIDTH) / canvas.clientWidth;
  for (const rule of drawnRules) {
    const distance = Math.max(computeDistance(rule, x, y), pointRadius); // among those at the position, the last wins
    if (distance <= minDistance) [nearestRule, minDistance] = [rule, distance];
  }
  return nearestRule;
}

function renderTooltip(view, rule, { x, y }) {
  getById("tip").hidden = rule === null;
  if (rule === null) return;
  const spotCount = filterBySpot(view.plottedRules, rule).length;
  getById("tip").textContent = formatRule(rule) + (spotCount > 1 ? `. ${formatRuleCount(spotCount)} are here.` : "");
  getById("tip").style = `${x < 0.5 ? "right" : "left"}: 0; ${y < 0.5 ? "bottom" : "top"}: 0`;
}

function computeSelectionBox(dragStart, dragEnd) {
  const [left, right] = [dragStart.x, dragEnd.x].sort((a, b) => a - b);
  const [top, bottom] = [dragStart.y, dragEnd.y].sort((a, b) => a - b);
  const isDrag =
    (right - left) * canvas.clientWidth > MIN_DRAG_SIZE && (bottom - top) * canvas.clientHeight > MIN_DRAG_SIZE;
  return isDrag ? { left, right, top, bottom } : null;
}

function renderSelectionBox(box) {
  getById("box").hidden = !box;
  if (box)
    getById("box").style.inset = [box.top, 1 - box.right, 1 - box.bottom, box.left].map((x) => `${100 * x}%`).join(" ");
}

function applyBoxFilter({ left, right, top, bottom }) {
  const getMaximum = (name, position) =>
    position < 1 && toAxisValue(name, position) < 1 ? toAxisValue(name, position) : null;
  navigate({
    min_support: normalizeMinimum("support", toAxisValue("support", left)),
    max_support: getMaximum("support", right),
    min_confidence: normalizeMinimum("confidence", toAxisValue("confidence", 1 - bottom)),
    max_confidence: getMaximum("confidence", 1 - top),
    spot: null,
    ...PAGE_RESET,
  });
}

/** Bind the pointer events. Touch input never selects a box, so that it can scroll the page. */
export function bindScatter(getView) {
  let dragStart = null;
  canvas.onpointerdown = (event) => {
    if (event.button) return;
    dragStart = getPointerPosition(event);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (event.pointerType === "touch") return;
    const point = getPointerPosition(event);
    renderSelectionBox(dragStart && computeSelectionBox(dragStart, point));
    renderTooltip(getView(), dragStart ? null : findDrawnRule(point), point);
  };
  canvas.onpointerup = (event) => {
    if (!dragStart) return;
    const box = computeSelectionBox(dragStart, getPointerPosition(event));
    const rule = findDrawnRule(dragStart);
    canvas.onpointercancel();
    if (box && event.pointerType !== "touch") applyBoxFilter(box);
    else if (rule !== null)
      selectRule(rule, { spot: filterBySpot(getView().plottedRules, rule).length > 1 ? rule : null });
  };
  canvas.onpointercancel = () => {
    dragStart = null;
    renderSelectionBox(null);
    getById("tip").hidden = true;
  };
  canvas.onpointerleave = canvas.onpointercancel;
}

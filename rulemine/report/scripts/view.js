/** Derives the view of the explorer from the URL parameters, and defines the state changes of its controls. */

import { data } from "./dom.js";
import { filterBySpot } from "./points.js";
import { navigate } from "./router.js";
import { canSortBy, findMatchingRules, PAGE_SIZE, ruleCount, SIDES } from "./rules.js";

export const PAGE_RESET = { page: null, rule: null };

/** Return `value`, or null if it does not exceed the minimum at which the measure `name` was mined. */
export const normalizeMinimum = (name, value) => (value > data.minimums[name] ? value : null);

function parseBounds(parameters) {
  const bounds = [];
  for (const name of Object.keys(data.minimums)) {
    for (const kind of ["min", "max"]) {
      const value = Number.parseFloat(parameters.get(`${kind}_${name}`));
      if (kind === "min" ? value > data.minimums[name] : Number.isFinite(value)) bounds.push({ kind, name, value });
    }
  }
  return bounds;
}

function parseRule(text) {
  const rule = Number.parseInt(text, 10);
  return rule >= 0 && rule < ruleCount ? rule : null;
}

export function buildView(parameters) {
  const sort = canSortBy(parameters.get("sort")) ? parameters.get("sort") : "lift";
  const state = {
    sort,
    isAscending: data.ascendingColumns.includes(sort) !== parameters.has("reverse"),
    bounds: parseBounds(parameters),
    items: Object.keys(SIDES).flatMap((side) => [...new Set(parameters.getAll(side))].map((name) => ({ side, name }))),
  };
  const [selectedRule, spotRule] = ["rule", "spot"].map((name) => parseRule(parameters.get(name)));
  const plottedRules = findMatchingRules(state);
  const rules = spotRule === null ? plottedRules : filterBySpot(plottedRules, spotRule);
  const selectedPage = Math.floor(rules.indexOf(selectedRule) / PAGE_SIZE) + 1;
  const lastPage = Math.max(Math.ceil(rules.length / PAGE_SIZE), 1);
  const page = Math.min(Math.max(selectedPage || Number.parseInt(parameters.get("page"), 10) || 1, 1), lastPage);
  const pageOffset = (page - 1) * PAGE_SIZE;
  return {
    ...state,
    plottedRules,
    rules,
    page,
    lastPage,
    pageOffset,
    pageRules: rules.slice(pageOffset, pageOffset + PAGE_SIZE),
    selectedRule,
    spotRule,
  };
}

export const getBound = (view, kind, name) =>
  view.bounds.find((filter) => filter.kind === kind && filter.name === name)?.value;

export const getItemNames = (view, side) =>
  view.items.filter((filter) => filter.side === side).map((filter) => filter.name);

/** Add a filter for the item `name` on `side`, which replaces any filter for that item on another side. */
export function addItemFilter(view, name, side = "item") {
  const listNames = (key) => [
    ...getItemNames(view, key).filter((other) => other !== name),
    ...(key === side ? [name] : []),
  ];
  navigate({ ...Object.fromEntries(Object.keys(SIDES).map((key) => [key, listNames(key)])), ...PAGE_RESET });
}

/** Scroll to the row of the selected rule and focus it. Return false if there is none. */
export function revealSelectedRule() {
  const button = document.querySelector("#rules .chosen button");
  button?.focus({ preventScroll: true });
  button?.closest("tr").scrollIntoView({ block: "center" });
  return button !== null;
}

export function selectRule(rule, changes = {}) {
  navigate({ rule, page: null, ...changes });
  revealSelectedRule();
}

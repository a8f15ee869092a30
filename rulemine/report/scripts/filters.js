/** The threshold controls (number inputs, sliders and grid), and the list of active filters. */

import { createElement, createLabel, data, getById, runAfterPress } from "./dom.js";
import { enableRovingTabIndex, redrawKeepingFocus } from "./keyboard.js";
import { navigate, previewChanges } from "./router.js";
import { getBound, getItemNames, normalizeMinimum, PAGE_RESET } from "./view.js";

const SIDE_LABELS = { item: "With", left: "If", right: "Then" };
const gridCells = [...document.querySelectorAll("#grid button")];

function showValidationError(text) {
  Object.assign(getById("refusal"), { textContent: text, hidden: false });
}

function applyTypedBound(input, kind, name) {
  const value = input.value === "" ? null : input.valueAsNumber;
  const minimum = data.minimums[name];
  const isFraction = name !== "lift";
  if (input.validity.badInput || value < 0 || (isFraction && value > 1)) {
    navigate({});
    showValidationError(
      isFraction ? `A ${name} is a share from 0 to 1, so 5% is 0.05.` : "A lift is a number from 0 up.",
    );
    return;
  }
  navigate({ [`${kind}_${name}`]: kind === "min" ? normalizeMinimum(name, value) : value, ...PAGE_RESET });
  if (value !== null && value < minimum) {
    showValidationError(
      `This page has no rules below a ${name} of ${minimum}. To see those, mine the data with a lower threshold.`,
    );
  }
}

export function bindFilters() {
  getById("controls").onsubmit = (event) => event.preventDefault();
  for (const name of Object.keys(data.minimums)) {
    for (const kind of ["min", "max"])
      getById(`${kind}_${name}`).onchange = ({ target }) => runAfterPress(() => applyTypedBound(target, kind, name));
    const slider = getById(`slide_${name}`);
    const getSliderChanges = () => ({
      [`min_${name}`]: normalizeMinimum(name, data.sliderValues[name][slider.value]),
      ...PAGE_RESET,
    });
    slider.oninput = () => previewChanges(getSliderChanges());
    slider.onchange = () => navigate(getSliderChanges(), slider.id);
  }
  for (const cell of gridCells) {
    const getMinimum = (name) => normalizeMinimum(name, Number(cell.dataset[name]));
    cell.onclick = () => {
      const clearedMaximums = { max_support: null, max_confidence: null };
      navigate({
        min_support: getMinimum("support"),
        min_confidence: getMinimum("confidence"),
        ...clearedMaximums,
        ...PAGE_RESET,
      });
      getById("status").focus();
    };
  }
  enableRovingTabIndex(getById("grid"));
}

/** Return the content of each active filter, and the state changes that remove it. */
function listActiveFilters(view) {
  const items = view.items.map(({ side, name }) => ({
    content: [`${SIDE_LABELS[side]}: `, createLabel(name)],
    changes: { [side]: getItemNames(view, side).filter((other) => other !== name) },
  }));
  const bounds = view.bounds.map(({ kind, name, value }) => ({
    content: [`${name} ${kind === "min" ? "≥" : "≤"} ${value}`],
    changes: { [`${kind}_${name}`]: null },
  }));
  const spots = view.spotRule === null ? [] : [{ content: ["At the chosen point"], changes: { spot: null } }];
  return [...items, ...bounds, ...spots];
}

function renderActiveFilters(view) {
  const filters = listActiveFilters(view);
  const buttons = filters.map(({ content, changes }) => {
    const onclick = () => navigate({ ...changes, ...PAGE_RESET });
    const button = createElement("button", { type: "button", className: "filter", onclick }, ...content);
    return Object.assign(button, { ariaLabel: `Remove ${button.textContent}` });
  });
  if (filters.length > 1) {
    const clearedEntries = filters.flatMap(({ changes }) => Object.keys(changes)).map((name) => [name, null]);
    const onclick = () => navigate({ ...Object.fromEntries(clearedEntries), ...PAGE_RESET });
    buttons.push(createElement("button", { type: "button", id: "reset", onclick }, "Remove all"));
  }
  redrawKeepingFocus(getById("filters"), getById("status"), () => getById("filters").replaceChildren(...buttons));
}

export function renderFilters(view) {
  const getMinimum = (name) => getBound(view, "min", name) ?? data.minimums[name];
  for (const name of Object.keys(data.minimums)) {
    for (const kind of ["min", "max"]) getById(`${kind}_${name}`).value = getBound(view, kind, name) ?? "";
    const value = data.sliderValues[name].findLastIndex((stop) => stop <= getMinimum(name));
    Object.assign(getById(`slide_${name}`), { value, ariaValueText: getMinimum(name) });
  }
  for (const cell of gridCells) {
    cell.ariaPressed = ["support", "confidence"].every((name) => Number(cell.dataset[name]) === getMinimum(name));
  }
  getById("refusal").hidden = true;
  renderActiveFilters(view);
}

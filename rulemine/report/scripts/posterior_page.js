/** The page of a posterior: the jointness heat map, and the estimates and the class of the selected pair. */

import { createElement, createLabel, data, formatNumber, getById, scrollToElement } from "./dom.js";
import { navigate, startRouter } from "./router.js";

const MAX_HEADER_LENGTH = 24; // column headers cannot wrap, so longer names are replaced by numbers
const ERROR_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

const { regressors, pairs } = data;

/** Return the index of a pair in the flat matrices of `data`. */
const getPairIndex = (row, column) => row * regressors.length + column;
const getCategory = ({ categories, codes }, index) => categories[codes[index]];
const findHeatMap = (measure) => data.heatMaps.find(({ name }) => name === measure);
const createItem = (regressor) => createElement("span", { className: "item" }, regressors[regressor]);

function formatEstimate(heatMap, index) {
  const [value, error] = [heatMap.values[index], heatMap.errors[index]].map(Number);
  if (Number.isNaN(value))
    return data.isExact || getCategory(pairs.relation, index) === "undefined" ? "undefined" : "no estimate";
  return formatNumber(value) + (data.isExact || !Number.isFinite(error) ? "" : ` ± ${ERROR_FORMAT.format(error)}`);
}

function createPairDetails(heatMap, row, column) {
  const index = getPairIndex(row, column);
  const [low, high] = [pairs.low[index], pairs.high[index]].map(Number);
  const interval = data.isExact || Number.isNaN(low) ? "" : `, interval ${formatNumber(low)} to ${formatNumber(high)}`;
  const source = `From the ${data.isAdjusted ? "adjusted" : "plain"} posterior`;
  return [
    createElement(
      "p",
      {},
      createItem(row),
      " and ",
      createItem(column),
      `: ${heatMap.name} `,
      createElement("strong", { id: "estimate" }, formatEstimate(heatMap, index)),
    ),
    createElement(
      "p",
      {},
      createElement("strong", { id: "relation" }, getCategory(pairs.relation, index)),
      ": ",
      getCategory(pairs.reason, index),
    ),
    createElement(
      "p",
      { className: "hint" },
      `Log odds ratio: ${formatEstimate(findHeatMap("log_odds_ratio"), index)}${interval}. `,
      `Correlation: ${formatEstimate(findHeatMap("phi"), index)}. ${source}.`,
    ),
  ];
}

function createHeatMapCell(heatMap, row, column, selectedPair) {
  if (row === column) return createElement("td", { style: "background: var(--quiet)" });
  const index = getPairIndex(row, column);
  const relation = getCategory(pairs.relation, index);
  const cell = createElement("td", {
    className: /complements|substitutes/.test(relation) ? "related" : relation,
    style: `background-color: ${heatMap.palette[heatMap.colourIndices[index]]}`,
    // U+2068 and U+2069 isolate right-to-left labels.
    title: `\u2068${regressors[row]}\u2069 and \u2068${regressors[column]}\u2069: ${formatEstimate(heatMap, index)}, ${relation}`,
    onclick: () => navigate({ row: regressors[row], column: regressors[column] }),
  });
  cell.classList.toggle("chosen", row === selectedPair.row && column === selectedPair.column);
  return cell;
}

function renderHeatMap(heatMap, selectedPair) {
  const { order } = heatMap;
  const isNumbered = regressors.some((name) => name.length > MAX_HEADER_LENGTH);
  const columnHeaders = order.map((column, position) =>
    createElement("th", {}, createElement("span", {}, isNumbered ? `${position + 1}` : regressors[column])),
  );
  const rows = order.map((row, position) =>
    createElement(
      "tr",
      {},
      createElement("th", {}, createLabel(regressors[row]), isNumbered ? ` (${position + 1})` : ""),
      ...order.map((column) => createHeatMapCell(heatMap, row, column, selectedPair)),
    ),
  );
  const tableHead = createElement("thead", {}, createElement("tr", {}, createElement("td", {}), ...columnHeaders));
  getById("heat-map").replaceChildren(tableHead, createElement("tbody", {}, ...rows));
}

function scrollToSelectedPair() {
  const cell = document.querySelector("#heat-map .chosen");
  if (cell) scrollToElement(cell, "center");
}

for (const name of ["measure", "row", "column"])
  getById(name).onchange = () => navigate({ [name]: getById(name).value || null });

for (const link of document.querySelectorAll("#pairs a")) {
  link.onclick = (event) => {
    event.preventDefault(); // keeps the measure, and also scrolls if the pair is already selected
    navigate(Object.fromEntries(new URLSearchParams(link.hash.slice(1))));
    scrollToSelectedPair();
  };
}

startRouter((parameters) => {
  const heatMap = findHeatMap(parameters.get("measure")) ?? data.heatMaps[0];
  const [row, column] = ["row", "column"].map((name) => regressors.indexOf(parameters.get(name)));
  getById("measure").value = heatMap.name;
  getById("row").value = regressors[row] ?? "";
  getById("column").value = regressors[column] ?? "";
  const hasPair = row >= 0 && column >= 0 && row !== column;
  getById("value").replaceChildren(...(hasPair ? createPairDetails(heatMap, row, column) : []));
  for (const legend of document.querySelectorAll("[data-measure]"))
    legend.hidden = legend.dataset.measure !== heatMap.name;
  renderHeatMap(heatMap, { row, column });
}, scrollToSelectedPair);

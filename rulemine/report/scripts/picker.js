/** The item autocomplete. Typed text applies no filter until an item is selected. */

import { createElement, createLabel, data, formatRuleCount, getById, runAfterPress } from "./dom.js";
import { addItemFilter } from "./view.js";

const MAX_SUGGESTIONS = 10;
const ASCII_EQUIVALENTS = { Ø: "O", Ł: "L", Đ: "D", Æ: "AE", Œ: "OE" }; // NFKD does not decompose these

function normalizeText(text) {
  const upperCase = text
    .normalize("NFKD")
    .replace(/[\u0300-\u036f]/g, "")
    .toUpperCase();
  return upperCase.replace(/[ØŁĐÆŒ]/g, (letter) => ASCII_EQUIVALENTS[letter]).trim();
}

const searchInput = getById("search");
const suggestionList = getById("suggestions");
const sideSelect = getById("side");
const normalizedNames = data.names.map(normalizeText);
const itemRuleCounts = data.names.map(() => 0);
for (const column of Object.values(data.itemsetIds)) {
  for (const itemsetId of column) for (const item of data.itemsets[itemsetId]) itemRuleCounts[item] += 1;
}
let latestFilter;
let previousNames = [];

/** Return the items that match `query`: exact, then normalized, then prefix matches, with ties by rule count. */
function searchItems(query) {
  const normalizedQuery = normalizeText(query);
  const words = normalizedQuery.split(/\s+/);
  const scoreMatch = (item) =>
    (data.names[item] === query) +
    (normalizedNames[item] === normalizedQuery) +
    normalizedNames[item].startsWith(normalizedQuery);
  const matches = [...normalizedNames.keys()].filter((item) =>
    words.every((word) => normalizedNames[item].includes(word)),
  );
  return matches.sort((a, b) => scoreMatch(b) - scoreMatch(a) || itemRuleCounts[b] - itemRuleCounts[a]);
}

function highlightSuggestion(index) {
  const options = [...suggestionList.children];
  const active = options.at(index % options.length);
  for (const option of options) option.ariaSelected = option === active;
  if (active) searchInput.setAttribute("aria-activedescendant", active.id);
  else searchInput.removeAttribute("aria-activedescendant");
}

function renderSuggestions(options, message) {
  suggestionList.replaceChildren(...options);
  suggestionList.hidden = !options.length;
  searchInput.ariaExpanded = options.length > 0;
  getById("no-match").textContent = message;
  highlightSuggestion(0);
}

function updateSuggestions(getView) {
  const matches = searchItems(searchInput.value);
  const options = matches.slice(0, MAX_SUGGESTIONS).map((item) => {
    const onclick = () => {
      searchInput.value = "";
      renderSuggestions([], "");
      addItemFilter(getView(), data.names[item], sideSelect.value);
    };
    const count = createElement("span", { className: "hint" }, formatRuleCount(itemRuleCounts[item]));
    return createElement(
      "li",
      { id: `option-${item}`, role: "option", onclick },
      createElement("span", {}, createLabel(data.names[item])),
      count,
    );
  });
  renderSuggestions(options, matches.length ? "" : "No rule on this page has such an item.");
}

/** Show the side of the item that was added last, to which the selector of the side applies. */
export function renderPicker({ items }) {
  const findFilter = (name) => items.find((filter) => filter.name === name);
  latestFilter =
    items.findLast(({ name }) => !previousNames.includes(name)) ?? findFilter(latestFilter?.name) ?? items.at(-1);
  previousNames = items.map(({ name }) => name);
  if (latestFilter && !searchInput.value) sideSelect.value = latestFilter.side;
}

export function bindPicker(getView) {
  searchInput.oninput = () => updateSuggestions(getView);
  searchInput.onclick = searchInput.oninput;
  searchInput.onblur = () =>
    runAfterPress(() =>
      renderSuggestions([], searchInput.value ? "Not applied yet: choose an item from the list." : ""),
    );
  // While the input has text, the side is for the item that is about to be chosen.
  sideSelect.onchange = () =>
    latestFilter && !searchInput.value && addItemFilter(getView(), latestFilter.name, sideSelect.value);
  suggestionList.onmousedown = (event) => event.preventDefault(); // or the input would lose focus before the click
  searchInput.onkeydown = (event) => {
    const active = suggestionList.querySelector('[aria-selected="true"]');
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing) return;
    if (event.key === "Escape") searchInput.onblur();
    else if (event.key === "Enter" && active) active.click();
    else if (step && active) highlightSuggestion([...suggestionList.children].indexOf(active) + step);
    else if (step || event.key === "Enter") updateSuggestions(getView);
    else return;
    event.preventDefault();
  };
}

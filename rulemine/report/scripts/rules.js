/** The rules, identified by zero-based index, and their filtering and sorting by the page state. */

import { data, formatNumber } from "./dom.js";

export const PAGE_SIZE = 15;
/** Maps each item filter key of the URL fragment to the rule sides that it searches. */
export const SIDES = { item: ["antecedent", "consequent"], left: ["antecedent"], right: ["consequent"] };

export const measures = new Map(data.measures.map(([name, values]) => [name, Float64Array.from(values, Number)]));
export const ruleCount = data.colourIndices.length;
const itemIds = new Map(data.names.map((name, item) => [name, item]));
const sortOrderCache = new Map();

export const getRuleItems = (rule, side) => data.itemsets[data.itemsetIds[side][rule]];
export const getRuleColour = (rule) => data.palette[data.colourIndices[rule]];
export const canSortBy = (name) => measures.has(name) || Object.hasOwn(data.itemsetIds, name);

export function formatRule(rule) {
  const isolateName = (item) => `\u2068${data.names[item]}\u2069`; // the plain-text form of <bdi>
  const [antecedent, consequent] = SIDES.item.map((side) => getRuleItems(rule, side).map(isolateName));
  const values = Object.keys(data.minimums).map((name) => `${name} ${formatNumber(measures.get(name)[rule])}`);
  return `If ${antecedent.join(" and ")}, then ${consequent.join(" and ")}: ${values.join(", ")}`;
}

/** Return all rule indices sorted by the column `name`. NaN comes last in both directions. */
function getSortedRules(name, isAscending) {
  const key = `${isAscending} ${name}`;
  if (!sortOrderCache.has(key)) {
    const values = measures.get(name) ?? data.itemsetIds[name];
    const sign = isAscending ? 1 : -1;
    const rules = Array.from(values.keys());
    const definedRules = rules.filter((rule) => !Number.isNaN(values[rule]));
    definedRules.sort((a, b) => sign * (values[a] - values[b]) || a - b);
    sortOrderCache.set(key, definedRules.concat(rules.filter((rule) => Number.isNaN(values[rule]))));
  }
  return sortOrderCache.get(key);
}

function createItemPredicate(name, sides) {
  const item = itemIds.get(name);
  const containsItem = data.itemsets.map((itemset) => itemset.includes(item));
  const columns = sides.map((side) => data.itemsetIds[side]);
  return (rule) => columns.some((column) => containsItem[column[rule]]);
}

function createBoundPredicate({ kind, name, value }) {
  const values = measures.get(name);
  return kind === "min" ? (rule) => values[rule] >= value : (rule) => values[rule] <= value;
}

export function findMatchingRules(state) {
  const predicates = [
    ...state.bounds.map(createBoundPredicate),
    ...state.items.map(({ name, side }) => createItemPredicate(name, SIDES[side])),
  ];
  return predicates.reduce(
    (rules, predicate) => rules.filter(predicate),
    getSortedRules(state.sort, state.isAscending),
  );
}

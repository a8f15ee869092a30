/** Draws the table's current page as a graph in three columns: antecedent items, rules and consequent items. */

import { createElement, getById } from "./dom.js";
import { enableRovingTabIndex, redrawRovingGroup } from "./keyboard.js";
import { formatRule, getRuleColour, getRuleItems, SIDES } from "./rules.js";
import { createItemButton } from "./table.js";
import { selectRule } from "./view.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** Return the vertical position of `node`, from 0 to 1. Rows have equal heights, so no measuring is needed. */
const getNodePosition = (column, node) => (column.indexOf(node) + 0.5) / column.length;

function sortByBarycentre(nodes, getNeighbourPositions) {
  const computeBarycentre = (node) =>
    getNeighbourPositions(node).reduce((sum, position, _, positions) => sum + position / positions.length, 0);
  return nodes.toSorted((a, b) => computeBarycentre(a) - computeBarycentre(b));
}

/** Order rules by their consequents, and antecedent items by their rules, to reduce edge crossings. */
function computeLayout(pageRules) {
  const listDistinctItems = (side) => [...new Set(pageRules.flatMap((rule) => getRuleItems(rule, side)))];
  const consequent = listDistinctItems("consequent");
  const rules = sortByBarycentre(pageRules, (rule) =>
    getRuleItems(rule, "consequent").map((item) => getNodePosition(consequent, item)),
  );
  const findItemRules = (item) => rules.filter((rule) => getRuleItems(rule, "antecedent").includes(item));
  const antecedent = sortByBarycentre(listDistinctItems("antecedent"), (item) =>
    findItemRules(item).map((rule) => getNodePosition(rules, rule)),
  );
  return { antecedent, rules, consequent };
}

function createEdges(columns, selectedRule) {
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  svg.setAttribute("viewBox", "0 0 2 1");
  svg.setAttribute("preserveAspectRatio", "none");
  for (const rule of columns.rules) {
    const centre = `M1 ${getNodePosition(columns.rules, rule)}`;
    const edges = SIDES.item.flatMap((side, sideIndex) =>
      getRuleItems(rule, side).map((item) => `${centre}L${2 * sideIndex} ${getNodePosition(columns[side], item)}`),
    );
    const path = svg.appendChild(document.createElementNS(SVG_NAMESPACE, "path"));
    path.setAttribute("d", edges.join(""));
    path.classList.toggle("chosen", rule === selectedRule);
  }
  return svg;
}

function createRuleNode(view, rule) {
  const className = rule === view.selectedRule ? "dot chosen" : "dot";
  const onclick = () => selectRule(rule);
  const style = `background: ${getRuleColour(rule)}`;
  return createElement("button", { type: "button", className, style, title: formatRule(rule), onclick });
}

export function bindGraph() {
  enableRovingTabIndex(getById("graph"));
}

export function renderGraph(view) {
  const columns = computeLayout(view.pageRules);
  redrawRovingGroup(getById("graph"), getById("status"), () => {
    getById("graph-if").replaceChildren(...columns.antecedent.map((item) => createItemButton(view, item)));
    getById("graph-rules").replaceChildren(
      createEdges(columns, view.selectedRule),
      ...columns.rules.map((rule) => createRuleNode(view, rule)),
    );
    getById("graph-then").replaceChildren(...columns.consequent.map((item) => createItemButton(view, item)));
  });
}

/** The table of rules, with sorting, pagination and CSV download. */

import { createElement, data, formatNumber, formatRuleCount, getById } from "./dom.js";
import { enableRovingTabIndex, redrawRovingGroup } from "./keyboard.js";
import { navigate } from "./router.js";
import { getRuleItems, measures, ruleCount, SIDES } from "./rules.js";
import { addItemFilter, PAGE_RESET } from "./view.js";

const tableBody = getById("rules").tBodies[0];
const sortButtons = [...document.querySelectorAll("[data-sort]")];

export function createItemButton(view, item) {
  const name = data.names[item];
  const onclick = () => view.items.some((filter) => filter.name === name) || addItemFilter(view, name);
  return createElement("button", { type: "button", className: "item", onclick }, name);
}

function createNamedCell(name, className, ...children) {
  const cell = createElement("td", { className }, ...children);
  cell.dataset.name = name;
  return cell;
}

function createRuleRow(view, rule) {
  const createItemButtons = (side) => getRuleItems(rule, side).map((item) => createItemButton(view, item));
  return createElement(
    "tr",
    { className: rule === view.selectedRule ? "chosen" : "" },
    createNamedCell("If", "wide", ...createItemButtons("antecedent")),
    createNamedCell("Then", "wide", ...createItemButtons("consequent")),
    ...[...measures].map(([name, values]) => createNamedCell(name, "number", formatNumber(values[rule]))),
  );
}

/** Download `rules` as `rulemine.export` writes them. A side starts with "[", so it is never read as a formula. */
function downloadCsv(rules) {
  const quoteField = (text) => `"${text.replaceAll('"', '""')}"`;
  const formatRow = (rule) => [
    ...SIDES.item.map((side) => quoteField(JSON.stringify(getRuleItems(rule, side).map((item) => data.labels[item])))),
    ...[...measures.values()].map((values) => String(values[rule]).replace("Infinity", "inf").toLowerCase()),
  ];
  const header = [...SIDES.item, ...measures.keys()].map((name) => quoteField(name.replace(/^[=+@-]/, "'$&")));
  const file = new Blob(["\ufeff", [header, ...rules.map(formatRow)].join("\n"), "\n"], { type: "text/csv" });
  createElement("a", { href: URL.createObjectURL(file), download: "rules.csv" }).click();
}

export function bindTable(getView) {
  for (const button of sortButtons) {
    button.onclick = () => {
      const { sort, isAscending } = getView();
      const isDefaultOrder = sort === button.dataset.sort && isAscending === data.ascendingColumns.includes(sort);
      navigate({ sort: button.dataset.sort, reverse: isDefaultOrder ? 1 : null, ...PAGE_RESET });
    };
  }
  const changePage = (step) => {
    const page = Math.min(getView().page + step, getView().lastPage);
    navigate({ page: page > 1 ? page : null, rule: null });
    getById("status").scrollIntoView({ block: "nearest" });
  };
  getById("previous").onclick = () => changePage(-1);
  getById("next").onclick = () => changePage(1);
  getById("download").onclick = () => downloadCsv(getView().rules);
  enableRovingTabIndex(tableBody);
}

function formatStatus({ rules, pageOffset, pageRules }) {
  if (!rules.length) return `None of the ${formatRuleCount(ruleCount)} passes these filters. Remove one to see more.`;
  const rows = `rows ${formatNumber(pageOffset + 1)} to ${formatNumber(pageOffset + pageRules.length)}`;
  return `${formatNumber(rules.length)} of ${formatRuleCount(ruleCount)}; ${rows}`;
}

export function renderTable(view) {
  getById("status").textContent = formatStatus(view);
  redrawRovingGroup(tableBody, getById("status"), () =>
    tableBody.replaceChildren(...view.pageRules.map((rule) => createRuleRow(view, rule))),
  );
  const direction = view.isAscending ? "ascending" : "descending";
  for (const button of sortButtons)
    button.parentElement.ariaSort = button.dataset.sort === view.sort ? direction : null;
  // Use aria-disabled, because a button with the disabled attribute would lose the focus.
  getById("previous").ariaDisabled = view.page === 1;
  getById("next").ariaDisabled = view.page === view.lastPage;
}

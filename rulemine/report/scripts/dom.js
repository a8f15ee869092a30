/** Shared by both pages: the embedded data, DOM helpers and number formatting. */

export const data = JSON.parse(document.getElementById("data").textContent);

export const getById = (id) => document.getElementById(id);

/** Create an element. String `children` become text nodes, so a label is never parsed as HTML. */
export function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Return `label` as a node that keeps right-to-left text apart from the text around it. */
export const createLabel = (label) => createElement("bdi", {}, label);

let pendingActions = null; // a list while the mouse is pressed on a button

function runPendingActions() {
  const actions = pendingActions ?? [];
  pendingActions = null;
  for (const action of actions) action();
}

addEventListener("mousedown", (event) => {
  if (event.target.closest?.("button, a")) pendingActions ??= [];
});
addEventListener("click", runPendingActions, { capture: true });
addEventListener("mouseup", () => setTimeout(runPendingActions)); // the mouse may have left the button

/**
 * Run `action`, which changes the layout when an input loses the focus. If a click on a button takes the focus, wait
 * until the browser has found the click's target, since the button may then move.
 */
export function runAfterPress(action) {
  if (pendingActions) pendingActions.push(action);
  else action();
}

/** Scroll `element` into view, and move the focus there, so that the keyboard continues from it. */
export function scrollToElement(element, block = "start") {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
  element.scrollIntoView({ block });
}

const FOUR_DIGIT_FORMAT = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const INTEGER_FORMAT = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

export function formatNumber(value) {
  if (Number.isNaN(value)) return "undefined";
  if (value !== 0 && Math.abs(value) < 1e-6) return value.toExponential(3);
  return (Math.abs(value) < 1000 ? FOUR_DIGIT_FORMAT : INTEGER_FORMAT).format(value).replace("-", "−");
}

export const formatRuleCount = (count) => `${formatNumber(count)} ${count === 1 ? "rule" : "rules"}`;

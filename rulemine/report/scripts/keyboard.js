/** Keyboard navigation: a roving tabindex for groups of buttons, and focus restoration after a redraw. */

const getButtons = (group) => [...group.querySelectorAll("button")];

function setTabStop(group, tabStop) {
  for (const button of getButtons(group)) button.tabIndex = button === tabStop ? 0 : -1;
}

function findAdjacentButton(group, button, key) {
  const buttons = getButtons(group);
  const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[key];
  if (!step) return { Home: buttons[0], End: buttons.at(-1) }[key];
  const row = button.closest("tr");
  if (!row || key === "ArrowLeft" || key === "ArrowRight") return buttons[buttons.indexOf(button) + step] ?? button;
  const nextRow = getButtons((step < 0 ? row.previousElementSibling : row.nextElementSibling) ?? row);
  return nextRow[getButtons(row).indexOf(button)] ?? nextRow.at(-1);
}

/** Make `group` a single tab stop, within which the arrow keys move the focus. */
export function enableRovingTabIndex(group) {
  setTabStop(group, getButtons(group)[0]);
  group.addEventListener("focusin", (event) => setTabStop(group, event.target));
  group.addEventListener("keydown", (event) => {
    const next = event.altKey || event.metaKey ? null : findAdjacentButton(group, event.target, event.key);
    if (!next) return;
    event.preventDefault();
    next.focus();
  });
}

/** Call `redraw`, then refocus the button with the same text, else the first button, else `fallback`. */
export function redrawKeepingFocus(group, fallback, redraw) {
  const focusedButton = group.contains(document.activeElement) ? document.activeElement : null;
  redraw();
  const buttons = getButtons(group);
  const tabStop = buttons.find((button) => button.textContent === focusedButton?.textContent) ?? buttons[0];
  if (focusedButton) (tabStop ?? fallback).focus({ preventScroll: true });
  return tabStop;
}

export function redrawRovingGroup(group, fallback, redraw) {
  setTabStop(group, redrawKeepingFocus(group, fallback, redraw));
}

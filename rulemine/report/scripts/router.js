/** The page state is stored in the URL fragment. Controls only change the state, and `render` displays it. */

import { scrollToElement } from "./dom.js";

const VISITED = "visited"; // the `history.state` of an entry that no repeating control has created

let render = () => {};

/** Return whether the fragment is a page state, rather than the id of a section. */
export const hasState = () => location.hash.includes("=");

const readParameters = () => new URLSearchParams(hasState() ? location.hash.slice(1) : "");

function applyChanges(changes) {
  const parameters = readParameters();
  for (const [name, values] of Object.entries(changes)) {
    parameters.delete(name);
    for (const value of [values ?? []].flat()) parameters.append(name, value);
  }
  parameters.sort();
  return parameters;
}

/**
 * Apply `changes` to the URL and render. Each change is a value, a list of values, or null to remove the key.
 * Consecutive changes with the same `controlId`, as from a slider's arrow keys, share one history entry.
 */
export function navigate(changes, controlId = null) {
  const nextParameters = applyChanges(changes);
  if (String(nextParameters) !== String(readParameters())) {
    const method = controlId && history.state === controlId ? "replaceState" : "pushState";
    history[method](controlId ?? VISITED, "", `#${nextParameters}`);
  }
  render(nextParameters);
}

/** Render `changes` without adding a history entry, as while a slider is dragged. */
export function previewChanges(changes) {
  render(applyChanges(changes));
}

/** Call `renderPage` for each state, and then `revealState` if a link has led to it, rather than the history. */
export function startRouter(renderPage, revealState = () => {}) {
  render = renderPage;
  const renderFromUrl = () => {
    const isFromLink = history.state === null;
    history.replaceState(VISITED, "");
    render(readParameters());
    // The browser scrolls to the top for an unknown fragment, after the popstate event.
    if (isFromLink && hasState()) setTimeout(revealState);
  };
  addEventListener("popstate", renderFromUrl);
  addEventListener("pageshow", (event) => event.persisted && renderFromUrl());
  for (const link of document.querySelectorAll("nav a")) {
    link.onclick = (event) => {
      if (!hasState()) return;
      event.preventDefault(); // or the id of the section would replace the state
      scrollToElement(document.querySelector(link.hash));
    };
  }
  renderFromUrl();
}

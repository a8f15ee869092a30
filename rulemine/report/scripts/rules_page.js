/** The entry point of the rule explorer. */

import { getById, scrollToElement } from "./dom.js";
import { bindFilters, renderFilters } from "./filters.js";
import { bindGraph, renderGraph } from "./graph.js";
import { bindPicker, renderPicker } from "./picker.js";
import { startRouter } from "./router.js";
import { bindScatter, renderScatter } from "./scatter.js";
import { bindTable, renderTable } from "./table.js";
import { buildView, revealSelectedRule } from "./view.js";

let activeView = null;

for (const bindComponent of [bindFilters, bindPicker, bindTable, bindScatter, bindGraph])
  bindComponent(() => activeView);

function renderPage(parameters) {
  activeView = buildView(parameters);
  for (const renderComponent of [renderFilters, renderPicker, renderTable, renderScatter, renderGraph])
    renderComponent(activeView);
}

startRouter(renderPage, () => revealSelectedRule() || scrollToElement(getById("explorer")));

"""The time to draw figures, and to write, open and filter an HTML report."""

import io
import tempfile
from pathlib import Path

import matplotlib
from matplotlib import pyplot

import rulemine as rm
from benchmarks import datasets
from benchmarks.browser import find_chromium, launch_chromium
from benchmarks.harness import Options, measure_best_time, print_heading, print_row

# Measures the milliseconds from a change of the URL until the table and both charts are painted.
FILTER_SCRIPT = """(url) => new Promise((resolve) => {
  const startTime = performance.now();
  history.pushState(null, "", url);
  dispatchEvent(new Event("popstate"));
  requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - startTime)));
})"""
AWAIT_PAINT_SCRIPT = "() => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)))"


def run_suite(options: Options) -> None:
    matplotlib.use("agg")
    print_heading("Figures and the report", "Job", "Time")
    rules = rm.mine_rules(datasets.make_sparse_baskets(200_000), min_count=7, progress=False)[:1_000_000]
    for draw_figure in (rm.plot.scatter, rm.plot.grouped_matrix, rm.plot.graph):
        seconds = measure_best_time(
            lambda draw_figure=draw_figure: (draw_figure(rules).figure.savefig(io.BytesIO()), pyplot.close())
        )
        print_row(f"`plot.{draw_figure.__name__}` of {len(rules):,} rules, to PNG", f"{seconds:.2f} s")
    if not find_chromium():
        return
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser:
        path, page = Path(directory, "report.html"), browser.new_page()
        print_row(
            "Writing a report of 50,000 rules", f"{measure_best_time(lambda: rm.report.write(rules, path)):.2f} s"
        )
        load_seconds = measure_best_time(lambda: (page.goto(path.as_uri()), page.evaluate(AWAIT_PAINT_SCRIPT)))
        print_row("Opening it, until the charts are drawn", f"{load_seconds:.2f} s")
        item = page.inner_text("#rules .item >> nth=0")
        views = ["min_confidence=0.3", "min_support=0.0005", f"item={item}", "min_lift=2", "sort=confidence", ""]
        max_milliseconds = max(page.evaluate(FILTER_SCRIPT, f"#{view}") for view in views)
        print_row("The slowest of six filters and sorts, charts included", f"{max_milliseconds:.0f} ms")

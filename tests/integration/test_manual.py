"""Run the manual's Python and console blocks, and compare the printed output with the documented output.

The output of a Python block is documented in a text block directly after it. To regenerate those of the tutorials, run
`python -m tests.integration.test_manual`.
"""

import io
import os
import re
import shlex
from contextlib import chdir, redirect_stdout
from tempfile import TemporaryDirectory

import matplotlib as mpl
import pytest

import rulemine as rm
from benchmarks.suites.command import read_readme_arguments
from tests.helpers import ROOT, run_command

PAGES = {page.name: page for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
TUTORIALS = ("index.md", "baskets.md", "applying.md", "jointness.md")
EXAMPLE_PATTERN = re.compile(
    r"(?P<block>```(?P<language>python|console)\n(?P<source>.*?)```\n)(?:\n```text\n(?P<output>.*?)```\n)?", re.DOTALL
)
DECIMAL_PATTERN = re.compile(r"(-?\d+\.\d+)")

# Chains can diverge on another processor, as they do with another seed. Across seeds, the noisiest documented number
# (a pair's evidence) varies by about 5%. The absolute tolerance covers the rounding of small numbers.
MCMC_PAGES = {"jointness.md"}
MONTE_CARLO_TOLERANCE = {"rel": 0.1, "abs": 0.002}


def run_example_block(example, namespace):
    """Run a match of `EXAMPLE_PATTERN`, and return what its Python code prints, without trailing spaces."""
    if example["language"] == "console":
        for line in example["source"].splitlines():
            run_command(*shlex.split(line.removeprefix("$ rulemine ")))
        return ""
    with redirect_stdout(io.StringIO()) as stdout:
        exec(example["source"], namespace)
    return "".join(f"{line.rstrip()}\n" for line in stdout.getvalue().splitlines())


def split_decimals(output):
    """Return the other tokens of `output` and its decimal numbers. Padding is ignored, as it depends on the digits."""
    parts = DECIMAL_PATTERN.split(output)
    return [text.split() for text in parts[::2]], [float(number) for number in parts[1::2]]


def check_output(page_name, actual_output, expected_output):
    if page_name in MCMC_PAGES:
        actual_tokens, actual_numbers = split_decimals(actual_output)
        expected_tokens, expected_numbers = split_decimals(expected_output)
        assert actual_tokens == expected_tokens
        assert actual_numbers == pytest.approx(expected_numbers, **MONTE_CARLO_TOLERANCE)
    else:
        assert actual_output == expected_output


def update_output_blocks(page):
    """Rewrite the text block after each Python block of `page` with what that block prints."""
    namespace = {}

    def render_example(example):
        output = run_example_block(example, namespace)
        return example["block"] + (f"\n```text\n{output}```\n" if output else "")

    with TemporaryDirectory() as directory, chdir(directory):
        page.write_text(EXAMPLE_PATTERN.sub(render_example, page.read_text("utf-8")), "utf-8")


@pytest.mark.parametrize(
    "page_name", [name for name, page in sorted(PAGES.items()) if EXAMPLE_PATTERN.search(page.read_text("utf-8"))]
)
def test_examples_run_and_print_the_documented_output(page_name, tmp_path, monkeypatch):
    mpl.use("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "40")  # output that depends on the terminal width wraps here, and fails
    namespace = {}
    has_printed = False
    for example in EXAMPLE_PATTERN.finditer(PAGES[page_name].read_text("utf-8")):
        output = run_example_block(example, namespace)
        has_printed |= bool(output)
        if example["output"] is not None:
            check_output(page_name, output, example["output"])
        elif page_name in TUTORIALS:
            assert not output, f"This block of {page_name} prints, but no text block follows it:\n{example['source']}"
    assert has_printed or os.listdir(tmp_path)


@pytest.mark.parametrize("page_name", sorted(PAGES))
def test_link_targets_exist(page_name):
    page = PAGES[page_name]
    targets = re.findall(r'(?:\]\(|src=")([\w./]+)', page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_shows_the_output_of_its_first_command():
    path, *options = read_readme_arguments()[1:]
    assert len(run_command("discover", ROOT / path, *options).stdout.splitlines()) == 4
    orders = rm.Transactions.from_long(rm.datasets.retail(), "InvoiceNo", "Description", quantity="Quantity")
    readme = PAGES["README.md"].read_text("utf-8")
    assert all(sentence in readme for sentence in rm.discover(orders, k=3).sentences())
    assert f"| Interest measures | {sum(measure.builtin for measure in rm.measures.select())} |" in readme


if __name__ == "__main__":
    for tutorial_name in TUTORIALS:
        update_output_blocks(PAGES[tutorial_name])

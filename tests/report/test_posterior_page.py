"""Browser tests of the page of a posterior, and tests of the command that writes it."""

import itertools
import re
import shlex
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import pytest

import rulemine as rm
from tests.browsing import FIND_OVERFLOWING_ELEMENTS, HTML_LABEL, find_accessibility_violations, normalize_whitespace
from tests.helpers import run_command
from tests.report.pages import PHONE, find_layout_problems, read_table_rows

HEBREW, ARABIC = "שכר", "دخل"
PANEL_OPTIONS = "--filter year>1 --drop year --g uip --model-prior uniform --group pair=c,d --prior-inclusion e=1"
FREE_TERMS = {HEBREW: [HEBREW], ARABIC: [ARABIC], "a": ["a"], "b": ["b"], "pair": ["c", "d"], "state": ["state"]}


def parse_numbers(text):
    return [float(number) for number in re.findall(r"-?\d+(?:\.\d+)?(?:e-?\d+)?", text.replace("−", "-"))]


def select_pair(page, row, column, measure="log_odds_ratio"):
    """Follow a link to a pair, and return the texts of its estimate, its class and all its details."""
    script = """(fragment) => {
      location.hash = fragment;
      return ["estimate", "relation", "value"].map((id) => document.getElementById(id).innerText);
    }"""
    return page.evaluate(script, urlencode({"row": row, "column": column, "measure": measure}))


def enumerate_models(data):
    """Return the inclusions of `FREE_TERMS` in every model with "e", and its probability, under g = N."""
    inclusions = pd.DataFrame(itertools.product([False, True], repeat=len(FREE_TERMS)), columns=list(FREE_TERMS))
    blocks = [pd.get_dummies(data[columns], drop_first=True).to_numpy(float) for columns in FREE_TERMS.values()]
    y, row_count = (data["y"] - data["y"].mean()).to_numpy(), len(data)
    log_factors = []
    for mask in inclusions.to_numpy():
        x = np.column_stack([data["e"], *itertools.compress(blocks, mask)])
        unexplained = np.linalg.lstsq(x - x.mean(axis=0), y)[1][0] / (y @ y)
        log_factors.append(
            (row_count - 1 - x.shape[1]) * np.log1p(row_count) - (row_count - 1) * np.log1p(row_count * unexplained)
        )
    weights = np.exp((np.array(log_factors) - max(log_factors)) / 2)
    return inclusions, weights / weights.sum()


def compute_pair_statistics(inclusions, probabilities, a, b):
    """Return the log odds ratio and the correlation of the inclusions of `a` and `b`."""
    cells = pd.Series(probabilities).groupby([inclusions[a], inclusions[b]]).sum().to_numpy().reshape(2, 2)
    determinant = cells[0, 0] * cells[1, 1] - cells[0, 1] * cells[1, 0]
    return np.log(cells).ravel() @ [1, -1, -1, 1], determinant / np.sqrt(cells.sum(0).prod() * cells.sum(1).prod())


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(240, 7)), columns=[HEBREW, ARABIC, *"abcde"])
    data[ARABIC] = data[HEBREW] + 0.2 * data[ARABIC]
    data = data.assign(state=[f"s{index}" for index in range(48)] * 5, year=np.arange(1, 6).repeat(48))
    return data.assign(y=0.3 * (data[HEBREW] + data[ARABIC]) + 0.5 * data["a"] + 2 * rng.normal(size=240))


@pytest.fixture(scope="module")
def panel_directory(panel, tmp_path_factory):
    """The pages of an enumerated and of a sampled posterior of `panel`. The second is saved in between."""
    directory = tmp_path_factory.mktemp("panel")
    panel.to_csv(directory / "panel.csv", index=False)
    arguments = [directory / "panel.csv", "--y", "y", *PANEL_OPTIONS.split()]
    run_command("report", *arguments, "-o", directory / "exact.html")
    arguments += ["--method", "mcmc", "--burn", 1000, "--draws", 40_000]
    run_command("bma", *arguments, "-o", directory / "saved.parquet")
    run_command("report", directory / "saved.parquet", "-o", directory / "sampled.html")
    return directory


@pytest.fixture(scope="module")
def panel_models(panel):
    return enumerate_models(panel.query("year > 1"))


def test_exact_pairs_have_their_value_class_and_reason(open_page, panel_directory, panel_models):
    page = open_page(panel_directory / "exact.html")
    reasons = set()
    for a, b in itertools.combinations(FREE_TERMS, 2):
        ratio, correlation = compute_pair_statistics(*panel_models, a, b)
        estimate, relation, details = select_pair(page, a, b)
        assert parse_numbers(estimate) == pytest.approx([ratio], rel=1e-3) and "plain posterior" in details
        if abs(ratio) < 1:
            expected = "unrelated", "between −1 and 1"
        elif abs(correlation) <= 0.05:
            expected = "unrelated", "correlation does not exceed 0.05"
        else:
            kind, bound = ("complements", "at least ") if ratio > 0 else ("substitutes", "at most −")
            expected = (f"strong {kind}", f"{bound}2") if abs(ratio) >= 2 else (kind, f"{bound}1")
        assert relation == expected[0] and expected[1] in details
        reasons.add(expected[1])
    assert len(reasons) >= 3 and "exceed 0.05" in page.inner_text("#rule")
    estimate, relation, details = select_pair(page, "e", "a", "yule_q")
    assert (estimate, relation) == ("undefined", "undefined") and "The prior or collinearity fixes" in details
    assert page.eval_on_selector(".chosen", "cell => cell.style.backgroundColor") == "rgb(187, 187, 187)"


def test_sampled_pairs_have_an_error_and_no_placeholder(open_page, panel_directory, panel_models):
    page = open_page(panel_directory / "sampled.html")
    value, error = parse_numbers(select_pair(page, HEBREW, ARABIC, "phi")[0])
    assert abs(value - compute_pair_statistics(*panel_models, HEBREW, ARABIC)[1]) < 4 * error < 0.1
    value, error = parse_numbers(select_pair(page, "b", HEBREW)[0])
    assert abs(value - compute_pair_statistics(*panel_models, "b", HEBREW)[0]) < 4 * error < 0.5
    estimate, relation, details = select_pair(page, "state", "b", "yule_q")  # no draw includes the 47 dummies
    assert (estimate, relation) == ("no estimate", "undecided") and "too few draws" in details
    assert "gradient" in page.eval_on_selector(".chosen", "cell => getComputedStyle(cell).backgroundImage")


def test_every_term_has_one_row_and_dummies_are_listed_apart(open_page, panel_directory, panel_models):
    page = open_page(panel_directory / "exact.html")
    inclusions, probabilities = panel_models
    expected = dict(probabilities @ inclusions) | {"e forced by the prior": 1}
    assert {row[0]: float(row[1]) for row in read_table_rows(page, ".terms")} == pytest.approx(expected, abs=6e-4)
    page.click("summary:has-text('47 slopes')")
    assert page.locator(".slopes tbody tr:visible").count() == 47


def test_most_influential_row_matches_a_refit_without_it(open_page, panel_directory, panel, panel_models):
    label, term, pip, pip_without = read_table_rows(open_page(panel_directory / "exact.html"), "#influence")[0]
    inclusions, probabilities = enumerate_models(panel.query("year > 1").reset_index().drop(index=int(label) - 1))
    assert float(pip_without) == pytest.approx(probabilities @ inclusions[term], abs=0.006)
    assert float(pip) == pytest.approx(panel_models[1] @ inclusions[term], abs=0.006)
    assert abs(float(pip) - float(pip_without)) > 0.05


def test_page_of_a_saved_posterior_has_all_that_repeats_the_fit(open_page, panel_directory, panel, monkeypatch):
    page = open_page(panel_directory / "sampled.html")
    facts = normalize_whitespace(page.inner_text("#facts"))
    assert "panel.csv, read with --drop year --filter 'year>1': 192 rows" in facts and "parquet" not in facts
    assert (
        "pair is c d" in facts and "Prior inclusion e 1" in facts and "not available" in page.inner_text("#influence")
    )
    monkeypatch.chdir(panel_directory)
    expected = rm.load("saved.parquet").summary()
    run_command(*shlex.split(page.inner_text("#command"))[1:], "-o", "repeated.parquet")
    pd.testing.assert_frame_equal(rm.load("repeated.parquet").summary(), expected)
    repeated = eval(page.inner_text("#fit-call"), {"rm": rm, "data": panel.query("year > 1").drop(columns="year")})
    pd.testing.assert_frame_equal(repeated.summary(), expected)


def test_links_scroll_to_a_pair_and_to_each_section(open_page, panel_directory):
    def is_unobscured(selector):
        script = """(node) => {
          const { x, y } = node.getBoundingClientRect();
          return node.contains(document.elementFromPoint(x + 8, y + 8));
        }"""
        return page.eval_on_selector(selector, script)

    page = open_page(panel_directory / "exact.html", "#column=b&row=a", **PHONE)
    page.wait_for_selector(".chosen:focus")
    assert is_unobscured(".chosen") and is_unobscured("#value")
    for link in page.locator("nav a").all():
        link.click()
        assert is_unobscured(f"{link.get_attribute('href')} h2")
    page.click("#substitutes a")
    assert is_unobscured(".chosen") and set(page.locator("#value .item").all_inner_texts()) == {HEBREW, ARABIC}
    # Without isolation, the second right-to-left label would be drawn to the left of the first.
    first, second = (label.bounding_box() for label in page.locator("#substitutes a").first.locator(".item").all())
    assert first["x"] < second["x"]
    assert find_accessibility_violations(page) == []
    page.set_viewport_size({"width": 768, "height": 1000})
    assert page.evaluate(FIND_OVERFLOWING_ELEMENTS, True) == []


def test_noise_notice_is_at_the_top_and_no_regressor_is_singled_out(open_page, tmp_path):
    data = pd.DataFrame(np.random.default_rng(68).normal(size=(40, 9)), columns=["y", *"abcdefgh"])
    posterior = rm.bma.fit(data, g="uip", model_prior="uniform")
    assert posterior.summary()["pip"].max() > 0.9
    rm.report.write(posterior, tmp_path / "r.html")
    page = open_page(tmp_path / "r.html", **PHONE)
    assert page.locator("#noise").bounding_box()["y"] < 120 and "90%" not in page.inner_text("main")
    assert "cannot be told from noise" in select_pair(page, "a", "b")[2]


def test_clustered_errors_and_influential_clusters_are_stated(open_page, loans_path, tmp_path):
    run_command("report", loans_path, "--formula", "income~debt+age", "--cluster-by", "bank", "-o", tmp_path / "r.html")
    page = open_page(tmp_path / "r.html")
    assert re.search("Clustered by bank: .* 30 clusters", page.inner_text("#facts"))
    assert page.inner_text("#influence h2") == "Most influential clusters"
    label, term, _, pip_without = read_table_rows(page, "#influence")[0]
    refit = rm.bma.fit(pd.read_csv(loans_path).query(f"bank != {label}"), formula="income~debt+age", cluster_by="bank")
    assert float(pip_without) == pytest.approx(refit.summary().loc[term, "pip"], abs=0.006)


def test_posterior_page_reports_settings_and_results(open_page, tmp_path):
    columns = "y GDP60 LifeExp Hindu LabForce HighEnroll EthnoL SubSahara YrsOpen Muslim LatAmerica Confucian Brit"
    data = rm.datasets.fls()[columns.split()].rename(columns={"Brit": HTML_LABEL, "y": "growth"})
    posterior = rm.bma.fit(data, "growth", method="mcmc", burn=10_000, draws=300_000, seed=7)
    posterior.save(tmp_path / "growth.parquet")
    run_command("report", tmp_path / "growth.parquet", "-o", tmp_path / "r.html")
    page = open_page(tmp_path / "r.html")
    metadata = normalize_whitespace(page.inner_text("#facts"))
    for expected_text in ("Data 72 rows", "Outcome growth", "hyper-uip", "beta-binomial", "seed 7", rm.__version__):
        assert expected_text in metadata
    expected_terms = {"PIP", "±", "g", "complements", "substitutes", "Evidence", "adjusted", "Jointness", "cluster"}
    assert set(page.locator("dfn").all_text_contents()) >= expected_terms
    pairs = rm.jointness_pairs(posterior)
    for kind, reason in {"complements": "is at least", "substitutes": "is at most"}.items():
        expected = pairs[pairs["relation"].str.endswith(kind)]
        rows = read_table_rows(page, f"#{kind}")
        assert [float(row[1].replace("−", "-")) for row in rows] == pytest.approx(list(expected["evidence"]), abs=0.006)
        assert rows and all("±" in row[3] and reason in row[4] for row in rows)
        assert all(("±" in row[2]) != ("in the most probable model" in row[4]) for row in rows)
    assert [row[0] for row in read_table_rows(page, "#summary")] == posterior.summary().index.tolist()
    assert "More often than the rest" in page.inner_text("#clusters") and not page.locator(".warning").count()
    assert find_layout_problems(open_page, tmp_path / "r.html") == []

    for selector, choice in {"#measure": "phi", "#row": "Hindu", "#column": HTML_LABEL}.items():
        page.select_option(selector, choice)
    page.reload()
    expected = [rm.jointness(posterior.adjusted(), "phi"), posterior.adjusted().jointness_mcse("phi")]
    value, error = parse_numbers(page.inner_text("#estimate"))
    assert value == pytest.approx(expected[0].loc["Hindu", HTML_LABEL], rel=1e-3)
    assert error == pytest.approx(expected[1].loc["Hindu", HTML_LABEL], rel=0.05)
    assert "adjusted posterior" in page.inner_text("#value")
    assert page.locator(".legend:visible").count() == 1 and page.locator("#heat-map tbody td").count() == 12 * 12


@pytest.mark.filterwarnings("ignore::rulemine.errors.ConvergenceWarning")
def test_convergence_warning_is_at_the_top(open_page, tmp_path):
    rm.report.write(rm.bma.fit(rm.datasets.fls(), burn=0, draws=2000), tmp_path / "r.html")
    page = open_page(tmp_path / "r.html", **PHONE)
    warning = page.locator("#convergence")
    assert "not converged" in warning.inner_text() and warning.bounding_box()["y"] < 120
    assert "90%" not in page.inner_text("#in-short")


def test_exact_logit_posterior_with_a_formula_is_rendered(open_page, tmp_path):
    data = rm.datasets.fls().assign(grew=lambda data: data["y"] > 0.02, group=list("abc") * 24)
    options = {"formula": "grew ~ GDP60 * Mining + group + LifeExp", "family": "binomial", "always": "LifeExp"}
    rm.report.write(rm.bma.fit(data, **options, weights=np.ones(72)), tmp_path / "r.html", source="FLS (2001)")
    page = open_page(tmp_path / "r.html")
    metadata = page.inner_text("#facts")
    assert all(part in metadata for part in ("FLS (2001)", "logit", options["formula"], "strong", "no seed", "Weights"))
    assert [row[0] for row in read_table_rows(page, "#summary")][-1] == "LifeExp" and "±" not in page.inner_text(
        "#summary"
    )


@pytest.fixture(scope="module")
def loans_path(tmp_path_factory):
    rng = np.random.default_rng(0)
    loans = pd.DataFrame(rng.normal(size=(300, 4)), columns=["debt", "income", "age", "tenure"])
    loans = loans.assign(bank=rng.integers(0, 30, 300), deny=(loans["debt"] + rng.logistic(size=300) > 0).astype(int))
    loans["income"] += 0.15 * loans["debt"]
    path = tmp_path_factory.mktemp("loans") / "loans.csv"
    loans.assign(precision=rng.uniform(1, 2, 300)).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    "options",
    [
        "--y deny --family binomial --drop bank,precision --prior-size 1",
        "--formula deny~debt+age --cluster-by bank --weights precision --method mcmc --draws 20000 --seed 3",
    ],
)
def test_report_fits_the_same_posterior_as_bma(loans_path, tmp_path, monkeypatch, options):
    posteriors = []
    monkeypatch.setattr(rm.report, "write", lambda posterior, path, **arguments: posteriors.append(posterior))
    run_command("report", loans_path, *options.split(), "-o", tmp_path / "r.html")
    run_command("bma", loans_path, *options.split(), "-o", tmp_path / "saved.parquet")
    expected = rm.load(tmp_path / "saved.parquet")
    assert posteriors[0].settings == expected.settings
    pd.testing.assert_frame_equal(posteriors[0].summary(), expected.summary())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--family binomial", "--family has no effect without --y or --formula"),
        ("--y deny --min-support 0.1", "--min-support has no effect on the report of a posterior"),
        ("--y deny --split age>0", "--split has no effect on the report of a posterior"),
        ("--y deny --stratify-by bank", "--stratify-by has no effect on the report of a posterior"),
        ("--y deny --basket bank", "--basket has no effect with --y"),
    ],
)
def test_report_rejects_an_option_without_effect(loans_path, tmp_path, options, cause):
    assert cause in run_command("report", loans_path, *options.split(), "-o", tmp_path / "r.html", status=2).stderr

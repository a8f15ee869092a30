"""The public API has exactly the members listed here, and each is fully documented."""

import inspect
import pkgutil
import re

import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

import rulemine as rm
import rulemine.distributed
import rulemine.mlxtend
from tests.helpers import ROOT

RESULTS_MEMBERS = "bins filter head item_support items n_rows save sort to_arrow to_pandas to_sql top"
SET_RESULTS_MEMBERS = f"{RESULTS_MEMBERS} involving match_rows rescore rows to_matrix without_own_groups"
TRANSACTIONS_MEMBERS = (
    "aggregate attributes bins cover describe from_baskets from_bitarrays from_long from_matrix from_table ids "
    "item_support items only sample_size save summary to_matrix to_pandas weights with_cuts with_groups with_negations "
    "weight_type with_weight_type"
)
MEMBERS = {
    "Transactions": TRANSACTIONS_MEMBERS,
    "Models": f"{TRANSACTIONS_MEMBERS} coverage posterior",
    "ImportedModels": f"{TRANSACTIONS_MEMBERS} coverage notes posterior",
    "Itemsets": f"{SET_RESULTS_MEMBERS} from_pandas rules",
    "Rules": f"{SET_RESULTS_MEMBERS} contingency counterexamples distinct evaluate from_pandas interval non_redundant "
    "assumptions compute_trend recommend searched sentences significant sound without_mirrors",
    "Sequences": "aggregate describe from_lists from_long ids item_support items save to_pandas weights",
    "SequentialPatterns": f"{RESULTS_MEMBERS} involving rescore rows rules",
    "SequentialRules": f"{RESULTS_MEMBERS} contingency evaluate involving recommend rescore rows sentences "
    "top_per_antecedent without_repeats",
    "Posterior": "adjusted always best_models best_slopes coefficients compute_influence converged density describe "
    "intercept intervals is_exact items jointness_mcse model_table predictive settings shrinkage trace "
    "model_size models notes predict sample_size save summary with_sample_size "
    "cluster_count command estimate_jointness source terms with_source",
    "Clustering": "assign capped certainty chain_agreement chains_agree concentration data describe explained labels "
    "n_clusters number_posterior profiles relate sample_size sentences shares summary",
    "Contingency": "a b both c d excess from_shares n n00 n01 n10 n11 neither observations only_a only_b pa pb "
    "sample_size total with_a with_b without_a without_b",
    "Measure": "aliases better builtin formula function independence interval name properties range scope source",
    "Recommender": "evaluate items recommend recommend_batch regularization save to_pandas to_sql",
    "Scan": "attributes describe items summary",
    "Summary": "description n_items n_rows sizes top_items total_weight",
}
MODULES = [rm, rm.bma, rm.clustering, rm.datasets, rm.distributed, rm.io, rm.measures, rm.mlxtend, rm.plot, rm.report]
# The numpydoc checks that require a docstring with valid sections, each parameter, the return value and an example.
NUMPYDOC_CHECKS = {"GL06", "GL07", "GL08", "SS01", "PR01", "PR02", "PR03", "PR04", "PR07", "RT01", "RT03", "EX01"}


def make_instances():
    rows = rm.Transactions.from_baskets([["a", "b"], ["a"]])
    posterior = rm.bma.fit(rm.datasets.fls().iloc[:, :3])
    results = [rm.mine_itemsets(rows, 0.5), rm.mine_rules(rows, 0.5), rm.cluster(rows), rm.scan_transactions("x")]
    sequences = rm.Sequences.from_lists([["a", "b"]])
    patterns = rm.mine_sequences(sequences, 0.5)
    return [
        sequences,
        patterns,
        patterns.rules(),
        rows,
        rows.summary(),
        rm.fit_recommender(rows),
        posterior,
        posterior.models(),
        rm.bma.read_models(posterior.models()),
        *results,
        rm.Contingency(1, 2, 3, 4),
        rm.measures.get("lift"),
    ]


def list_public_names(value):
    return [name for name in dir(value) if not name.startswith("_")]


def iterate_exports():
    for module in MODULES:
        for name in module.__all__:
            value = getattr(module, name)
            if (inspect.isfunction(value) or inspect.isclass(value)) and not name.endswith("Error"):
                yield f"{module.__name__}.{name}", value


def iterate_function_names():
    for name, value in iterate_exports():
        if inspect.isfunction(value):
            yield name
        else:
            for member in list_public_names(value):
                if inspect.isfunction(getattr(value, member)) or inspect.ismethod(getattr(value, member)):
                    yield f"{name}.{member}"


def test_classes_expose_only_their_documented_members():
    for instance in make_instances():
        cls = type(instance)
        assert list_public_names(instance) == sorted(MEMBERS[cls.__name__].split())
        documented_attributes = {
            name for entry in NumpyDocString(inspect.getdoc(cls))["Attributes"] for name in entry.name.split(", ")
        }
        for name in set(list_public_names(instance)) - documented_attributes:
            assert getattr(cls, name).__doc__, f"{cls.__name__}.{name}"


@pytest.mark.parametrize("name", list(iterate_function_names()))
def test_each_parameter_the_result_and_an_example_are_documented(name):
    assert [error for error in validate(name)["errors"] if error[0] in NUMPYDOC_CHECKS] == []


def test_the_reference_has_every_name():
    pages = "\n".join(page.read_text("utf-8") for page in (ROOT / "docs" / "reference").glob("*.md"))
    documented = [pkgutil.resolve_name(path) for path in re.findall(r"^::: (\S+)", pages, re.MULTILINE)]
    documented += [getattr(module, name) for module in documented for name in getattr(module, "__all__", [])]
    assert [name for name, value in iterate_exports() if not any(value is other for other in documented)] == []


@pytest.mark.parametrize(
    ("call", "option"),
    [
        (lambda: rm.mine_rules([["a"]], 5), "min_support"),
        (lambda: rm.mine_rules([["a"]]), "min_support"),
        (lambda: rm.mine_itemsets([["a"]], 0.5, kind="open"), "kind"),
        (lambda: rm.mine_itemsets([range(30)], 0.5), "max_results"),
        (lambda: rm.Transactions.from_matrix([[2]]), "quantities"),
        (lambda: rm.bma.fit({"x": [1, 2, 3, None], "y": [1, 2, 3, 5]}), "missing"),
    ],
)
def test_errors_have_an_option_a_cause_and_a_remedy(call, option):
    with pytest.raises(rm.InputError) as exception_info:
        call()
    error = exception_info.value
    assert error.option == option and error.cause and error.remedy and str(error) == f"{error.cause} {error.remedy}"

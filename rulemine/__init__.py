"""Fast, exact association-rule mining and jointness analysis."""

# The imports are lazy so that `rulemine --help` does not load Numba and pandas.
lazy from rulemine import bma, clustering, datasets, errors, io, measures
lazy from rulemine import plot as plot
lazy from rulemine import report as report
lazy from rulemine.clustering import cluster
lazy from rulemine.compiling import compile_kernels
lazy from rulemine.dependence import jointness, jointness_pairs, jointness_triplets, measure_agreement, seriation_order
lazy from rulemine.discovery import compare, discover, find_subgroups
lazy from rulemine.distributed import scan_transactions as scan_transactions
lazy from rulemine.errors import InputError, TooManyResultsError
lazy from rulemine.io import export, read_sequences, read_transactions
lazy from rulemine.loading import load
lazy from rulemine.measures import Contingency
lazy from rulemine.mining import mine_itemsets, mine_rules, rule_grid
lazy from rulemine.recommendation import Recommendation, Recommender, fit_recommender
lazy from rulemine.results import Itemsets, Results, Rules
lazy from rulemine.sensitivity import prior_sensitivity
lazy from rulemine.sequences import Sequences, SequentialPatterns, SequentialRules, mine_sequences
lazy from rulemine.transactions import Description, Summary, Transactions, as_transactions, concat_transactions
lazy from rulemine.utility import find_bundles, mine_high_utility

__version__ = "0.3.0"

# `plot`, `report` and `scan_transactions` need extras, so `import *` and `dir` omit them.
__all__ = [
    "Contingency",
    "Description",
    "InputError",
    "Itemsets",
    "Recommendation",
    "Recommender",
    "Results",
    "Rules",
    "Sequences",
    "SequentialPatterns",
    "SequentialRules",
    "Summary",
    "TooManyResultsError",
    "Transactions",
    "as_transactions",
    "bma",
    "cluster",
    "clustering",
    "compare",
    "compile_kernels",
    "concat_transactions",
    "datasets",
    "discover",
    "errors",
    "export",
    "find_bundles",
    "find_subgroups",
    "fit_recommender",
    "io",
    "jointness",
    "jointness_pairs",
    "jointness_triplets",
    "load",
    "measure_agreement",
    "measures",
    "mine_high_utility",
    "mine_itemsets",
    "mine_rules",
    "mine_sequences",
    "prior_sensitivity",
    "read_sequences",
    "read_transactions",
    "rule_grid",
    "seriation_order",
]


def __dir__() -> list[str]:
    return __all__

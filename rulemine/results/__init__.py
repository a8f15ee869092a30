"""The result tables of all pattern types, with selection, sorting, display, export and saving."""

from rulemine.results._itemsets import Itemset, Itemsets
from rulemine.results._results import Results
from rulemine.results._rules import Rule, Rules

__all__ = ["Itemset", "Itemsets", "Results", "Rule", "Rules"]

"""Top-k discovery of statistically sound rules and subgroups, and comparison of the rules of two data sets."""

from rulemine.discovery import _threshold_search  # noqa: F401 (it registers the in-memory search)
from rulemine.discovery._compare import compare
from rulemine.discovery._discover import discover
from rulemine.discovery._subgroups import find_subgroups

__all__ = ["compare", "discover", "find_subgroups"]

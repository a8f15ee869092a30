"""Frequent itemsets, association rules and the threshold grid."""

from rulemine.mining._grid import rule_grid
from rulemine.mining._itemsets import mine_itemsets
from rulemine.mining._rules import mine_rules

__all__ = ["mine_itemsets", "mine_rules", "rule_grid"]

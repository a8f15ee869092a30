"""The frequent-pattern API of mlxtend, implemented with rulemine. The manual lists the differences."""

from rulemine.mlxtend._rules import association_rules
from rulemine.mlxtend.frequent_patterns import apriori, fpgrowth, fpmax, hmine
from rulemine.mlxtend.preprocessing import TransactionEncoder

__all__ = ["TransactionEncoder", "apriori", "association_rules", "fpgrowth", "fpmax", "hmine"]

"""Choose thresholds from a grid of rule counts, then mine at those that give the most rules up to `MAX_RULES`."""

from pathlib import Path

import rulemine as rm

MAX_RULES = 200

models = rm.read_transactions(Path(__file__).with_name("fls_top_models.csv"), weights="count")
for name, max_len in (("Pair rules", 2), ("Rules of up to three items", 3)):
    grid = rm.rule_grid(models, max_len=max_len)
    print(f"{name}, by minimum support and confidence\n{grid}\n")

rule_counts = grid.stack()
support, confidence = rule_counts[rule_counts <= MAX_RULES].idxmax()
print(f"At support {support} and confidence {confidence}:")
print(rm.mine_rules(models, support, confidence, max_len=3).sort("lift"))

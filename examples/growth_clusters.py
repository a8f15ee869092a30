"""Cluster the models of the growth regressions, and check that neither seed nor chain length changes the answer."""

import rulemine as rm
from rulemine.clustering import adjusted_rand_index

growth = rm.datasets.fls()
posterior = rm.bma.fit(growth, y="y", draws=3_000_000)
clustering, models = rm.cluster(posterior, seed=0), posterior.models()
print(clustering, "\n")

alternatives = {
    "Another seed": rm.cluster(posterior, seed=1),
    "A chain of 300,000 draws": rm.cluster(rm.bma.fit(growth, y="y", draws=300_000, seed=1)),
}
for name, alternative in alternatives.items():
    rand_index = adjusted_rand_index(clustering.labels, alternative.assign(models), models.weights)
    shares = alternative.shares.round(3)
    print(f"{name}: {len(alternative)} clusters of shares {shares}, adjusted Rand index {rand_index:.3f}")

print("\nHow much of the strongest correlations the clusters explain", clustering.explained()[:8].round(2), sep="\n")

"""Tables and figures for a logit: what gets a mortgage application denied (Munnell et al. 1996)?

Usage: python examples/logit.py hmda.csv [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import rulemine as rm

applications = rm.io.read_frame(sys.argv[1])
output_directory = Path(sys.argv[2] if len(sys.argv) > 2 else "logit")
output_directory.mkdir(exist_ok=True)

# The two credit histories are categorical, so each is one term of dummies. MCMC is used to show its diagnostics.
model = {"formula": "deny ~ . - chist - mhist + C(chist) + C(mhist) + afam:pirat", "family": "binomial"}
posterior = rm.bma.fit(applications, **model, method="mcmc")
priors = {"model_prior": ["beta-binomial", "uniform"], "prior_size": [3, 7]}
sensitivity = rm.prior_sensitivity(applications, **model, **priors)
pairs = rm.jointness_pairs(posterior)
related_pairs = pairs[pairs["relation"].str.endswith(("complements", "substitutes"))]
clusters = rm.cluster(posterior)
print(posterior, posterior.predictive(applications[:5]).round(3), clusters.relate("afam").round(3), sep="\n\n")

tables = {
    "summary": posterior,
    "coefficients": posterior.coefficients(),
    "models": posterior.model_table(),
    "pairs": related_pairs[["a", "b", "relation", "evidence", "yule_q"]],
    "sensitivity": sensitivity,
}
for name, table in tables.items():
    rm.export(table, output_directory / f"{name}.tex")

figures = {
    "coefficients": rm.plot.coefficients(posterior),
    "inclusion": rm.plot.inclusion_by_prior(sensitivity),
    "model_size": rm.plot.model_size(posterior),
    "convergence": rm.plot.convergence(posterior),
    "clusters": rm.plot.cluster_outcome(clusters, "afam"),
}
for name, ax in figures.items():
    ax.figure.savefig(output_directory / f"{name}.pdf")
print(f"\nWrote {len(tables)} tables and {len(figures)} figures to {output_directory}.")

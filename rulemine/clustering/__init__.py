"""Clustering of rows with a Dirichlet-process mixture of Bernoulli profiles."""

from rulemine.clustering._cluster import cluster
from rulemine.clustering._dirichlet_process import sample_partitions
from rulemine.clustering._mixture import adjusted_rand_index
from rulemine.clustering._result import Clustering

__all__ = ["Clustering", "adjusted_rand_index", "cluster", "sample_partitions"]

"""The types that all layers share: labels, weights, row storage, databases, itemset arrays and constraints."""

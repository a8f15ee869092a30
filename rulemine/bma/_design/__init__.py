"""Converts the input table to the standardized design matrix on which models are fitted."""

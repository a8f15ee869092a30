"""Samples or enumerates the model space of a design."""

"""Summarises the sampled models: slopes, predictions, jointness and the saved format."""

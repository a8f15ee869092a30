"""Benchmarks of rulemine against other libraries. See `python -m benchmarks --help`."""

"""Each suite has a function `run_suite(options)` that prints Markdown tables."""

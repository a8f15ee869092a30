"""Domain-independent utilities: option validation, messages, threads, display and selection."""

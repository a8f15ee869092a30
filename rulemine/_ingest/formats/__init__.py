"""Parses file formats. A new format requires a detector, a reader and an entry in `registry.FORMATS`."""

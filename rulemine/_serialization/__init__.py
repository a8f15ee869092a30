"""Implements atomic file writes and the file format of saved objects."""

"""Reads data files, and exports results to other programs."""

from rulemine.io._export import check_export, export
from rulemine.io._reading import is_saved, read_frame, read_hierarchy, read_sequences, read_transactions

__all__ = ["check_export", "export", "is_saved", "read_frame", "read_hierarchy", "read_sequences", "read_transactions"]

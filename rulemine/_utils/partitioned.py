"""Detects partitioned, out-of-core data without importing Dask."""


class PartitionedData:
    """Base class of a scan."""


def is_partitioned(data: object) -> bool:
    """Return whether `data` is a scan or a Dask collection."""
    return isinstance(data, PartitionedData) or hasattr(type(data), "__dask_graph__")

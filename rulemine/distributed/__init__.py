"""Mining of data that is larger than memory, as maps and reductions on Dask."""

from rulemine._utils.messages import require_extra

require_extra("dask", "dask")

from rulemine.distributed._scan import Scan, scan_transactions

__all__ = ["Scan", "scan_transactions"]

"""Read users' data files: JSON, CSV, Excel, Parquet and Arrow, in one file or in shards."""

from samrpo.tasks.files.cells import Row
from samrpo.tasks.files.problems import read_problems
from samrpo.tasks.files.rows import read_rows

__all__ = ["Row", "read_problems", "read_rows"]

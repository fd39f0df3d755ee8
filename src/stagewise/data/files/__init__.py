"""CSV, TSV and Parquet files as typed polars frames, whole or in batches."""

from stagewise.data.files.options import Kind, ReadOptions
from stagewise.data.files.table import Columns, NoRowsError, TableFile

__all__ = ["Columns", "Kind", "NoRowsError", "ReadOptions", "TableFile"]

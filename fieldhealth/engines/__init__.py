"""Engines compute metrics. They know no test by name, and judge nothing."""

from fieldhealth.engines.compute import Measured, measure
from fieldhealth.engines.selection import RowReader, Selection, sql_frame

__all__ = ["Measured", "RowReader", "Selection", "measure", "sql_frame"]

"""Engines compute metrics. They know no test by name, and judge nothing."""

from fieldhealth.engines.blame import ROW
from fieldhealth.engines.compute import Measured, measure
from fieldhealth.engines.expressions import sql_frame
from fieldhealth.engines.selection import RowReader, Selection

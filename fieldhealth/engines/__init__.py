"""Engines compute metrics. They know no test by name, and judge nothing.

`frames` works on Polars, for files and frames; `statements` writes SQL, for tables that stay in a database.
"""

from fieldhealth.engines.frames.engine import FrameReader
from fieldhealth.engines.frames.expressions import sql_frame
from fieldhealth.engines.frames.file_window import WindowOfFiles
from fieldhealth.engines.measured import Measured, labels
from fieldhealth.engines.reader import AT_FAULT, Condition, Focus, Others, Reader, Rule, Selection
from fieldhealth.sources import ROW, Table


def reader_for(table: Table, selection: Selection, others: Others) -> Reader:
    """It checks the selection against the table, and reads no row."""
    if not table.remote:
        return FrameReader(table, selection, others)
    from fieldhealth.engines.statements.engine import SqlReader

    return SqlReader(table, selection, others)

"""Engines compute metrics. They know no test by name, and judge nothing.

`polars/` measures files and frames. `sql/` writes statements for tables that stay in a database.
"""

from fieldhealth.engines.measured import Measured, labels
from fieldhealth.engines.polars.engine import FrameReader
from fieldhealth.engines.polars.expressions import sql_frame
from fieldhealth.engines.polars.file_window import WindowOfFiles
from fieldhealth.engines.queries import ForeignRows
from fieldhealth.engines.reader import (
    AT_FAULT,
    Condition,
    EarlierRows,
    OtherTables,
    Reader,
    RowFilter,
    Rule,
    Selection,
    code_name,
)
from fieldhealth.sources import ROW, Table


def reader_for(table: Table, selection: Selection, others: OtherTables) -> Reader:
    """Choose the engine for a table. This checks the selection against the table, and reads no rows."""
    if not table.remote:
        return FrameReader(table, selection, others)
    from fieldhealth.engines.sql.engine import SqlReader

    return SqlReader(table, selection, others)

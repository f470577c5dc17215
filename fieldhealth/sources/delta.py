"""Delta tables, at their newest version."""

from pathlib import Path

import polars as pl

from fieldhealth.errors import needs_extra
from fieldhealth.sources.delta_log import Log
from fieldhealth.sources.frames import read_polars
from fieldhealth.sources.table import Table, Wanted


def read_delta(name: str, folder: Path, wanted: Wanted) -> Table:
    with needs_extra("delta", "a Delta table"):
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaProtocolError

    delta = DeltaTable(folder.absolute())
    try:
        table = read_polars(name, pl.scan_delta(delta), wanted)
    except DeltaProtocolError:  # Column mapping or a v2 checkpoint, which only delta-rs itself can read.
        table = read_polars(name, pl.DataFrame(delta.scan()), wanted)

    table.log, table.version = Log(name, folder), delta.version()
    return table

"""Delta tables, at their newest version."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from fieldhealth.errors import needs_extra
from fieldhealth.sources.frames import read_polars
from fieldhealth.sources.table import Table, Wanted

# The operations that bring rows. Tidying a table does not make it fresh.
_WRITES = ("WRITE", "STREAMING", "MERGE", "UPDATE", "DELETE", "COPY", "RESTORE", "CLONE", "AS SELECT", "REPLACE")


def read_delta(name: str, folder: Path, wanted: Wanted) -> Table:
    with needs_extra("delta", "a Delta table"):
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaProtocolError

    delta = DeltaTable(folder.absolute())
    try:
        table = read_polars(name, pl.scan_delta(delta), wanted)
    except DeltaProtocolError:  # Column mapping or a v2 checkpoint, which only delta-rs itself can read.
        table = read_polars(name, pl.DataFrame(delta.scan()), wanted)

    def commits() -> Iterator[datetime]:
        for commit in delta.history():
            if any(word in commit.get("operation", "WRITE") for word in _WRITES):
                yield datetime.fromtimestamp(commit["timestamp"] / 1_000, UTC)

    table.commits, table.version = commits, delta.version()
    return table
